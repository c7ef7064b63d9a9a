"""From a graph to a plan: specialize, validate, rewrite, place, lay out memory."""
