/* The C interface of a compiled model. It does for C what `loading/` does for Python. */

#define _GNU_SOURCE
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "NAME.h"
#include "system.c"

#define MOST_AXES 16
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ADDRESS(pointer) ((int64_t)(intptr_t)(pointer))

/* Sizes are multiplied before the guards bound them, so they need room. */
__extension__ typedef __int128 wide;

static inline wide size_div(wide a, wide b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
static inline wide size_mod(wide a, wide b) { return a - size_div(a, b) * b; }
static inline wide size_min(wide a, wide b) { return a < b ? a : b; }
static inline wide size_max(wide a, wide b) { return a > b ? a : b; }
static inline wide size_within(wide a, wide b) { return 0 <= a && a < b; }

static inline wide size_scale(wide a, int32_t bits) {
    float factor;
    memcpy(&factor, &bits, sizeof factor);
    return (int64_t)((float)(int64_t)a * factor);
}

struct port {
    NAME_tensor tensor;
    size_t element_bytes;
    const int64_t *usual;
};

struct state {
    const void *initial;
    size_t bytes;
};

/* The first is the default, and has no name. `ports` are the inputs, then the outputs. */
struct signature {
    const char *name;
    size_t inputs, outputs, states;
    const struct port *ports;
    const int *state_numbers;
};

/* An image. `fit` says whether it serves these shapes, and if so fills in its registers and the outputs' shapes. */
struct plan {
    int (*can_run)(void);
    int signature, threads;
    int (*fit)(const int64_t *const *shapes, int64_t *registers, int64_t (*results)[MOST_AXES]);
    const int64_t *program, *registers;
    size_t register_count, kernel_count;
    const char *code;
    const uint32_t *kernel_offsets;
    const void *const *constants;
    const char *const *checked;
    const double *loop_seconds;
};

/* SIGNATURES, STATES and PLANS, best first; the native runtime's functions; and the positions in its records. */
#include "tables.c"

struct block {
    void *allocated;
    size_t bytes;
};

struct worker {
    NAME_model *model;
    int index;
    thread_t thread;
    semaphore_t wake;
};

struct NAME_model {
    int64_t context[CONTEXT_WORDS], pool[POOL_WORDS], worker_records[MOST_TASKS][WORKER_WORDS];
    struct worker workers[MOST_THREADS_USED];
    int threads, started;
    int (*can_run)(void);
    const struct signature *signature;
    const struct plan *plan;
    NAME_tensor tensors[MOST_PORTS];
    int64_t shapes[MOST_PORTS][MOST_AXES], pointers[MOST_PORTS + 2 * COUNT(STATES)];
    int64_t registers[MOST_REGISTERS], kernels[MOST_KERNELS];
    struct block notes, table, arena;
    /* A run writes the spare, and the two change places if it succeeds. */
    void *current[COUNT(STATES)], *spare[COUNT(STATES)];
    char message[400];
};

__attribute__((format(printf, 3, 4))) static NAME_status fail(NAME_model *model, NAME_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (model) vsnprintf(model->message, sizeof model->message, format, arguments);
    va_end(arguments);
    return status;
}

/* Gives the aligned address of at least so many bytes, or 0. What the block held may be lost. */
static int64_t reserve(struct block *block, size_t bytes) {
    if (block->bytes < bytes) {
        free(block->allocated);
        block->allocated = malloc(bytes + 64);
        block->bytes = block->allocated ? bytes : 0;
    }
    return (ADDRESS(block->allocated) + 63) & -64;
}

THREAD_MAIN(work) {
    struct worker *worker = given;
    native_serve(worker->model->pool, worker->index);
    return 0;
}

/* A run never depends on the workers, so one that cannot start is merely missed. */
static void start_workers(NAME_model *model) {
    model->pool[POOL_workers] = ADDRESS(model->worker_records);
    model->pool[POOL_acquire_lock] = ADDRESS(semaphore_wait);
    model->pool[POOL_release_lock] = ADDRESS(semaphore_post);
    while (model->started + 1 < model->context[CONTEXT_threads]) {
        struct worker *worker = &model->workers[model->started + 1];
        *worker = (struct worker){.model = model, .index = model->started + 1};
        semaphore_open(&worker->wake);
        model->worker_records[worker->index][WORKER_lock] = ADDRESS(&worker->wake);
        if (!thread_start(&worker->thread, work, worker)) {
            semaphore_close(&worker->wake);
            return;
        }
        model->pool[POOL_worker_count] = ++model->started;
    }
}

static NAME_status expand(NAME_model *model, const struct plan *plan) {
    int64_t *context = model->context;
    for (size_t i = 0; i < plan->kernel_count; i++) model->kernels[i] = ADDRESS(plan->code + plan->kernel_offsets[i]);
    context[CONTEXT_program] = ADDRESS(plan->program);
    context[CONTEXT_registers] = ADDRESS(model->registers);
    context[CONTEXT_kernels] = ADDRESS(model->kernels);
    context[CONTEXT_constants] = ADDRESS(plan->constants);
    context[CONTEXT_pool] = ADDRESS(model->pool);
    for (size_t bytes = size_max(model->table.bytes, 1 << 18);; bytes *= 4) {
        context[CONTEXT_notes] = reserve(&model->notes, context[CONTEXT_notes_bytes] = 4 * bytes);
        context[CONTEXT_table] = reserve(&model->table, context[CONTEXT_table_bytes] = bytes);
        if (!context[CONTEXT_notes] || !context[CONTEXT_table]) return fail(model, NAME_NO_MEMORY, "there is no memory for the calls");
        if (native_expand(context) != INT64_MIN) break;
    }
    if (!(context[CONTEXT_arena] = reserve(&model->arena, context[CONTEXT_arena_bytes])))
        return fail(model, NAME_NO_MEMORY, "there is no memory for %lld bytes of tensors", (long long)context[CONTEXT_arena_bytes]);
    native_relocate(context);
    start_workers(model);
    return NAME_OK;
}

static NAME_status check_shape(NAME_model *model, const struct port *port, const int64_t *shape) {
    const NAME_tensor *tensor = &port->tensor;
    wide elements = 1;
    if (tensor->rank && !shape) return fail(model, NAME_BAD_ARGUMENT, "input '%s' has no shape", tensor->name);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t declared = tensor->declared[axis];
        elements *= shape[axis];
        if (shape[axis] < 0 || elements > INT32_MAX || shape[axis] > INT32_MAX || (declared >= 0 && shape[axis] != declared))
            return fail(model, NAME_BAD_SHAPE, "input '%s' cannot have the size %lld along axis %d", tensor->name, (long long)shape[axis], axis);
    }
    return NAME_OK;
}

NAME_status NAME_resize(NAME_model *model, const int64_t *const *given, size_t count) {
    if (!model || (count && !given)) return fail(model, NAME_BAD_ARGUMENT, "an argument is NULL");
    const struct signature *signature = model->signature;
    const int64_t *shapes[MOST_PORTS];
    NAME_status status;
    model->plan = NULL;
    if (count != signature->inputs) return fail(model, NAME_BAD_ARGUMENT, "the model has %d inputs, not %d", (int)signature->inputs, (int)count);
    for (size_t i = 0; i < count; i++) {
        if ((status = check_shape(model, &signature->ports[i], given[i]))) return status;
        /* The caller may have passed our own shapes back. */
        for (int axis = 0; axis < signature->ports[i].tensor.rank; axis++) model->shapes[i][axis] = given[i][axis];
        shapes[i] = model->shapes[i];
    }
    for (const struct plan *plan = PLANS; plan < PLANS + COUNT(PLANS); plan++) {
        if (plan->can_run != model->can_run || &SIGNATURES[plan->signature] != signature || plan->threads > model->threads) continue;
        memcpy(model->registers, plan->registers, plan->register_count * sizeof(int64_t));
        if (!plan->fit(shapes, model->registers, model->shapes + count)) continue;
        for (size_t i = 0; i < count + signature->outputs; i++) {
            model->tensors[i].bytes = signature->ports[i].element_bytes;
            for (int axis = 0; axis < model->tensors[i].rank; axis++) model->tensors[i].bytes *= model->shapes[i][axis];
        }
        if (!(status = expand(model, plan))) model->plan = plan;
        return status;
    }
    return fail(model, NAME_BAD_SHAPE, "the model cannot take these shapes together, or was not compiled for ones like them");
}

NAME_status NAME_select(NAME_model *model, const char *name) {
    const struct signature *signature = SIGNATURES, *end = SIGNATURES + COUNT(SIGNATURES);
    while (name && signature < end && (!signature->name || strcmp(signature->name, name))) signature++;
    if (!model || signature == end) return fail(model, NAME_BAD_ARGUMENT, "there is no signature '%s'", name ? name : "");
    const int64_t *usual[MOST_PORTS];
    int has_usual = 1;
    model->signature = signature;
    model->plan = NULL;
    for (size_t i = 0; i < signature->inputs + signature->outputs; i++) {
        model->tensors[i] = signature->ports[i].tensor;
        model->tensors[i].shape = memcpy(model->shapes[i], model->tensors[i].declared, model->tensors[i].rank * sizeof(int64_t));
        has_usual &= (usual[i] = signature->ports[i].usual) || i >= signature->inputs;
    }
    return has_usual ? NAME_resize(model, usual, signature->inputs) : NAME_OK;
}

NAME_status NAME_create(NAME_model **created, int threads) {
    if (created) *created = NULL;
    if (!created || threads < 0) return NAME_BAD_ARGUMENT;
    const struct plan *plan = PLANS;
    while (!plan->can_run())
        if (++plan == PLANS + COUNT(PLANS)) return NAME_UNSUPPORTED_PROCESSOR;
    NAME_model *model = calloc(1, sizeof *model);
    if (!model) return NAME_NO_MEMORY;
    /* Threads wait for each other by spinning, so more of them than processors would only burn time. */
    model->threads = size_min(threads ? threads : INT_MAX, usable_processors());
    model->can_run = plan->can_run;
    NAME_status status = NAME_select(model, NULL);
    for (size_t i = 0; STATES[i].initial; i++)
        if (!(model->current[i] = malloc(STATES[i].bytes)) || !(model->spare[i] = malloc(STATES[i].bytes))) status = NAME_NO_MEMORY;
    if (status)
        NAME_free(model);
    else
        NAME_reset(*created = model);
    return status;
}

void NAME_reset(NAME_model *model) {
    for (size_t i = 0; model && STATES[i].initial; i++) memcpy(model->current[i], STATES[i].initial, STATES[i].bytes);
}

void NAME_free(NAME_model *model) {
    if (!model) return;
    __atomic_store_n(&model->pool[POOL_stop], 1, __ATOMIC_SEQ_CST);
    for (int i = 1; i <= model->started; i++) {
        semaphore_post(&model->workers[i].wake);
        thread_join(model->workers[i].thread);
        semaphore_close(&model->workers[i].wake);
    }
    for (size_t i = 0; STATES[i].initial; i++) free(model->current[i]), free(model->spare[i]);
    free(model->notes.allocated), free(model->table.allocated), free(model->arena.allocated), free(model);
}

static NAME_status check_buffers(NAME_model *model, const NAME_buffer *inputs, const NAME_buffer *outputs) {
    size_t first_output = model->signature->inputs;
    for (size_t i = 0; i < first_output + model->signature->outputs; i++) {
        const NAME_tensor *tensor = &model->tensors[i];
        NAME_buffer own = i < first_output ? inputs[i] : outputs[i - first_output];
        if (own.bytes != tensor->bytes || (own.bytes && !own.data))
            return fail(model, NAME_BAD_ARGUMENT, "'%s' needs a buffer of %llu bytes", tensor->name, (unsigned long long)tensor->bytes);
        for (size_t j = 0; i >= first_output && j < i; j++) {
            NAME_buffer other = j < first_output ? inputs[j] : outputs[j - first_output];
            if (ADDRESS(own.data) < ADDRESS(other.data) + (int64_t)other.bytes && ADDRESS(other.data) < ADDRESS(own.data) + (int64_t)own.bytes)
                return fail(model, NAME_BAD_ARGUMENT, "the buffers of '%s' and '%s' overlap", model->tensors[j].name, tensor->name);
        }
    }
    return NAME_OK;
}

/* A long run pauses now and then, which is where a loop's time is checked. */
static NAME_status run_to_end(NAME_model *model) {
    int64_t *context = model->context, loop = 0;
    double started = 0;
    for (int64_t status = native_run(context, model->pointers);; status = native_resume(context)) {
        if (status & FAULTED)
            return fail(model, NAME_BAD_INDEX, "index %lld is outside a dimension of %lld, in node %s", (long long)context[CONTEXT_fault_index],
                        (long long)context[CONTEXT_fault_extent], model->plan->checked[context[CONTEXT_fault_node] - 1]);
        if (!(status & PAUSED)) return NAME_OK;
        if (context[CONTEXT_paused_loop] != loop) loop = context[CONTEXT_paused_loop], started = seconds_now();
        if (loop && seconds_now() - started > model->plan->loop_seconds[loop - 1])
            return fail(model, NAME_LOOP_TIMEOUT, "a While loop ran for more than %g s", model->plan->loop_seconds[loop - 1]);
    }
}

/* The pointers to the inputs and the outputs are in place. Those to the states follow each of the two. */
static NAME_status run_with_states(NAME_model *model) {
    const struct signature *signature = model->signature;
    int64_t *current = model->pointers + signature->inputs, *spare = current + signature->states + signature->outputs;
    for (size_t i = 0; i < signature->states; i++) {
        current[i] = ADDRESS(model->current[signature->state_numbers[i]]);
        spare[i] = ADDRESS(model->spare[signature->state_numbers[i]]);
    }
    NAME_status status = run_to_end(model);
    for (size_t i = 0; !status && i < signature->states; i++) {
        int number = signature->state_numbers[i];
        void *written = model->spare[number];
        model->spare[number] = model->current[number];
        model->current[number] = written;
    }
    return status;
}

NAME_status NAME_run(NAME_model *model, const NAME_buffer *inputs, size_t input_count, const NAME_buffer *outputs, size_t output_count) {
    if (!model || (input_count && !inputs) || !outputs) return fail(model, NAME_BAD_ARGUMENT, "an argument is NULL");
    const struct signature *signature = model->signature;
    if (input_count != signature->inputs || output_count != signature->outputs)
        return fail(model, NAME_BAD_ARGUMENT, "the model has %d inputs and %d outputs", (int)signature->inputs, (int)signature->outputs);
    if (!model->plan) return fail(model, NAME_BAD_SHAPE, "the inputs have no shapes: call NAME_resize first");
    NAME_status status = check_buffers(model, inputs, outputs);
    if (status) return status;
    for (size_t i = 0; i < input_count; i++) model->pointers[i] = ADDRESS(inputs[i].data);
    for (size_t i = 0; i < output_count; i++) model->pointers[input_count + signature->states + i] = ADDRESS(outputs[i].data);
    return run_with_states(model);
}

/* Where a tuple has its items and a NumPy array its data, in bytes from the start of the object. */
struct python_caller {
    NAME_model *model;
    size_t tuple_items, array_data;
};

/* Only for NAME.py, which passes a tuple of the inputs and the outputs that it has checked. Asking NumPy for their
   addresses would take longer than the whole run of a small model. */
NAME_status NAME_run_arrays(const struct python_caller *caller, const char *tuple) {
    NAME_model *model = caller->model;
    const struct signature *signature = model->signature;
    const char *const *arrays = (const char *const *)(tuple + caller->tuple_items);
    for (size_t i = 0; i < signature->inputs + signature->outputs; i++)
        model->pointers[i < signature->inputs ? i : i + signature->states] = ADDRESS(*(void *const *)(arrays[i] + caller->array_data));
    return run_with_states(model);
}

const NAME_tensor *NAME_input(const NAME_model *model, size_t index) {
    return model && index < model->signature->inputs ? &model->tensors[index] : NULL;
}

const NAME_tensor *NAME_output(const NAME_model *model, size_t index) {
    return model && index < model->signature->outputs ? &model->tensors[model->signature->inputs + index] : NULL;
}

const char *NAME_signature(size_t index) { return index < COUNT(SIGNATURES) - 1 ? SIGNATURES[index + 1].name : NULL; }

const char *NAME_message(const NAME_model *model, NAME_status status) {
    static const char *const sentences[] = {
        "success", "an argument is wrong", "a shape is wrong", "an index is out of range", "a loop ran for too long",
        "there is not enough memory", "this processor has none of the instruction sets of the library: " TARGET_NAMES,
    };
    return model && status ? model->message : (size_t)status < COUNT(sentences) ? sentences[status] : "the status is unknown";
}
