/* A neural network, compiled by `neurun compile`. One thread at a time may use a NAME_model. */
#ifndef NAME_H
#define NAME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct NAME_model NAME_model;

typedef enum {
    NAME_OK,
    NAME_BAD_ARGUMENT,
    NAME_BAD_SHAPE,
    NAME_BAD_INDEX,
    NAME_LOOP_TIMEOUT,
    NAME_NO_MEMORY,
    NAME_UNSUPPORTED_PROCESSOR
} NAME_status;

/* An input or an output. Its elements lie in row-major order, and a bool is a byte that holds 0 or 1. */
typedef struct {
    const char *name;
    const char *dtype; /* as NumPy names it */
    int rank;
    const int64_t *declared; /* -1 for each free size */
    const int64_t *shape;    /* of the next run; as declared until there are sizes for the free ones */
    size_t bytes;
    double scale; /* 0 unless it is quantized with one scale: real = scale * (stored - zero_point) */
    int64_t zero_point;
} NAME_tensor;

typedef struct {
    void *data;
    size_t bytes;
} NAME_buffer;

/* With 0 threads, it takes one for each processor that it may use. */
NAME_status NAME_create(NAME_model **model, int threads);
void NAME_free(NAME_model *model);

/* Why the latest call on this model failed. Without a model, a sentence on the status. */
const char *NAME_message(const NAME_model *model, NAME_status status);

/* These give NULL past the last one. */
const NAME_tensor *NAME_input(const NAME_model *model, size_t index);
const NAME_tensor *NAME_output(const NAME_model *model, size_t index);
const char *NAME_signature(size_t index);

/* Run another signature from now on, or with NULL the default one. It starts with its usual shapes, if it has any. */
NAME_status NAME_select(NAME_model *model, const char *signature);

/* A shape for each input, of its rank. Only this, NAME_select and NAME_create allocate memory. */
NAME_status NAME_resize(NAME_model *model, const int64_t *const *shapes, size_t count);

/* Each buffer has exactly its tensor's bytes, and no output overlaps another buffer. A run that fails leaves the state. */
NAME_status NAME_run(NAME_model *model, const NAME_buffer *inputs, size_t input_count, const NAME_buffer *outputs,
                     size_t output_count);

/* Return the state that runs carry over to its initial values. */
void NAME_reset(NAME_model *model);

#ifdef __cplusplus
}
#endif

#endif
