"""From jobs to a program: which run row by row together, how threads share them, and the words that say so."""
