"""What the native runtime keeps in memory."""

from __future__ import annotations

from neurun_acl_neon.native.language import Gap, Halves, Items, Record, Words

MOST_THREADS = 256

# What `run` returns, as bits.
FAULTED, NEEDS_WORKERS, PAUSED = 1, 2, 4


class Worker(Record):
    """A thread of the pool, and the task with its number. `claim` and `done` hold the ticket of the last phase in
    which that task was started and finished."""

    claim: int
    done: int
    _written_in_phases: Gap
    asleep: int
    lock: int
    _written_when_idle: Gap


class Pool(Record):
    """The workers, which all sessions of a process share. Entry 0 of `workers` is unused: that task is the caller's."""

    ticket: int
    phase: Phase
    _written_in_phases: Gap
    busy: int
    stop: int
    _written_in_runs: Gap
    acquire_lock: int
    release_lock: int
    worker_count: int
    workers: Items[Worker]


class Phase(Record):
    """Tasks that may run side by side. All finish before the next phase starts."""

    count: int
    tasks: Words
    cycles: int
    following: Phase
    # Where to go instead, always or if the context's verdict is false.
    jump: Label
    is_conditional: int
    loop: int
    first_round: int
    last_round: int


class Label(Record):
    """`phase` is empty, and marks a place."""

    phase: Phase


class Context(Record):
    """All that one run in flight needs. The loader fills in the first part."""

    program: Halves
    registers: Words
    kernels: Words
    constants: Words
    pool: Pool
    notes: int
    notes_bytes: int
    table: int
    table_bytes: int
    arena: int
    # If not null, the run is on one thread and adds each job's cycles here.
    counters: Words
    # For `run_on_arrays`: room for the addresses, and where Python keeps a tuple's items and an array's data.
    pointers: Words
    pointer_count: int
    tuple_items: int
    array_data: int

    # Made by `expand`.
    arena_bytes: int
    threads: int
    first_phase: Phase
    patches: Items[Patch]
    patch_count: int

    # Made by a run. Kernels write the last four, as the CONTROL buffer.
    paused_at: Phase
    paused_loop: int
    fault_node: int
    fault_index: int
    fault_extent: int
    verdict: int


class Patch(Record):
    """A word of the table that points `offset` bytes into one of the caller's arrays."""

    word: Words
    array: int
    offset: int


# The rest are notes that `expand` takes. They are not needed once the table is finished.


class Buffer(Record):
    kind: int
    size: int
    source: int
    spans: Span
    pieces: Piece
    next_used: Buffer
    # While a chain that writes it is being expanded.
    blocks: Items[Block]
    block_bytes: int
    is_ring: int
    next_in_chain: Buffer


class Argument(Record):
    """Word `index` of a call is an offset into a buffer, through which the bytes `low` to `high` are touched."""

    index: int
    buffer: Buffer
    low: int
    high: int
    writes: int
    next: Argument


class Call(Record):
    """`words` are as the table will hold them, but for the `arguments` whose addresses are not known yet."""

    words: Words
    arguments: Argument
    # For a kernel that can prefetch: where its weights lie, and how many steps it takes through them.
    weights: int
    weight_bytes: int
    steps: int
    next: Call


class Task(Record):
    """One thread's calls in one round. In the table they end with a zero, and the address of the thread's next task."""

    thread: int
    round: int
    phase: Phase
    start: int
    link: Words
    scratch: Buffer
    next: Task


class Span(Record):
    """The first and the last byte of a buffer that a task touches."""

    task: Task
    low: int
    high: int
    writes: int
    use: Use
    earlier: Span
    next_in_round: Span


class Link(Record):
    """A word of the table that holds an offset into a buffer, and is to become an address."""

    word: Words
    next: Link


class Use(Record):
    """Words through which a task touches bytes that must lie in one piece."""

    words: Link
    buffer: Buffer
    low: int
    high: int
    task: Task
    piece: Piece
    next: Use


class Piece(Record):
    """Bytes `low` to `high` of a buffer, which need a place from the time `first` to the time `last`."""

    low: int
    high: int
    owner: int
    first: int
    last: int
    offset: int
    bytes: int
    next: Piece
    next_to_place: Piece
    next_placed: Piece


class Region(Record):
    """Memory in which pieces are placed. `start` is an empty piece, and those that live follow it in order."""

    start: Piece
    size: int
    base: int


class Step(Record):
    """The calls that make a few rows of one job in a chain."""

    job: int
    calls: Call
    last_call: Call
    touches: Touch
    band: int
    next_in_band: Step


class Touch(Record):
    """A step reads or writes the blocks from `first` to `last` of a buffer that its chain writes."""

    buffer: Buffer
    first: Block
    last: Block
    next: Touch


class Writer(Record):
    step: Step
    next: Writer


class Block(Record):
    """A few rows of a buffer."""

    writers: Writer
    band: int
    slot: Piece


class Result(Record):
    """A job of a chain whose output is needed after the chain."""

    steps: Items[Step]
    count: int
    next: Result


class Reader(Record):
    """A call's two last words, which say what it is to prefetch."""

    words: Words
    steps: int
    next: Reader


class Thread(Record):
    link: Words
    # The weights that its latest calls work through, and those calls.
    panel: int
    steps: int
    readers: Reader
    last_reader: Reader


class Loop(Record):
    first_round: int
    last_round: int
    outer: Loop
    next: Loop


class Notes(Record):
    """Lasting notes grow upwards from `low`, and those of the current chain downwards from `high`."""

    context: Context
    low: int
    high: int
    table_end: int
    buffers: Items[Buffer]
    labels: Items[Label]
    threads: Items[Thread]
    thread_count: int
    prefetch_bytes: int
    job: int
    used_buffers: Buffer
    uses: Use
    regions: Items[Region]
    loops: Loop
    open_loop: Loop
    loop_number: int

    phase: Phase
    round: int
    tasks: Task
    task: Task
    spans: Span

    chain_buffers: Buffer
    results: Result
    last_result: Result
    step: Step
    next_step: int
    band: int
    first_in_band: Step
    last_in_band: Step
    ring: Buffer
