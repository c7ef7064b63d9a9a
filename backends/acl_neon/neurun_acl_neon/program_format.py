"""The format of an image's program: 32-bit words that say which kernels to call, as a function of the run's sizes.

The program does not compute the model. It is run once for each new set of sizes, and leaves a flat table of calls,
which every run then walks. Its loops are over rows, so its length does not grow with the input's. The model's own
loops and branches become jumps in the table.

Each instruction is its opcode, then the operands listed here. CAPITALS are numbers as they stand, and the others are
registers, which start out holding the image's constants and the run's sizes. A DISTANCE counts from its instruction.
"""

VERSION = 3

# The first words: how many there are of each, and the most bytes of weights worth prefetching. Tasks are a round's.
BUFFER_COUNT, LABEL_COUNT, TASK_COUNT, THREAD_COUNT, PREFETCH_BYTES, HEADER_WORDS = range(6)

END = 0
MULTIPLY_ADD = 1  # result, a, b, c
DIVIDE, MODULO, MINIMUM, MAXIMUM, WITHIN, SCALE = range(2, 8)  # result, a, b; as `neurun.plugin.sizes` defines them
SKIP_UNLESS_BELOW = 8  # a, b, DISTANCE
COUNT_AND_REPEAT = 9  # counter, DISTANCE

BUFFER = 10  # NUMBER, KIND, size, SOURCE
JOB = 11  # NUMBER: for profiles
CALL = 12  # KERNEL, COUNT, WEIGHTS, steps, then COUNT arguments; `Call` explains the third and fourth
# An argument is PLAIN, value; or else READS or WRITES, BUFFER, offset, start, length, present, STAND-IN.
# It touches `length` bytes from `offset + start`. Where `present` is 0, it is the start of the buffer STAND-IN.
PLAIN, READS, WRITES = range(3)

TASK = 13  # the calls that follow are the next task of this round
END_ROUND = 14  # cycles

# The calls of a chain are collected, then ordered so that each row is computed just before it is needed.
BLOCKS = 15  # BUFFER, IS-PRIVATE, bytes: the chain writes this buffer, in blocks of so many bytes
STEPS = 16  # IS-RESULT, count: the current job takes so many steps
STEP = 17  # the calls that follow are its next step
END_CHAIN = 18  # tasks, slices, cycles: each slice is a round

LABEL = 19  # NUMBER
JUMP = 20  # NUMBER, IS-CONDITIONAL: if so, only where the verdict is false
BEGIN_LOOP, END_LOOP = 21, 22  # NUMBER: from 1, the time limit that applies from here on; 0 outside all loops

# Kinds of buffer. The SOURCE of a CONSTANT is its number in the image, and that of an ARRAY its position in a run.
# SCRATCH is a separate one for each task. CONTROL is the record of a bad index, then the verdict.
ARENA, CONSTANT, ARRAY, SCRATCH, CONTROL = range(5)

# A run returns to its caller about this often, so that Ctrl-C and time limits can stop it.
CYCLES_PER_SLICE = 1_000_000_000
