/* Runs a compiled classifier on the raw bytes of one input, and prints its best class. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "classifier.h"

static double score(const classifier_tensor *tensor, const void *scores, size_t index) {
    if (!strcmp(tensor->dtype, "float32")) return ((const float *)scores)[index];
    int stored = strcmp(tensor->dtype, "int8") ? ((const uint8_t *)scores)[index] : ((const int8_t *)scores)[index];
    return tensor->scale * (stored - tensor->zero_point);
}

int main(void) {
    classifier_model *model;
    classifier_status status = classifier_create(&model, 0);
    if (status) return fprintf(stderr, "%s\n", classifier_message(model, status)), 1;

    const classifier_tensor *picture = classifier_input(model, 0), *scores = classifier_output(model, 0);
    classifier_buffer input = {malloc(picture->bytes), picture->bytes}, output = {malloc(scores->bytes), scores->bytes};
    if (!input.data || fread(input.data, 1, input.bytes, stdin) != input.bytes)
        return fprintf(stderr, "expected %zu bytes of %s on standard input\n", input.bytes, picture->dtype), 1;

    status = classifier_run(model, &input, 1, &output, 1);
    if (status) return fprintf(stderr, "%s\n", classifier_message(model, status)), 1;

    size_t best = 0;
    for (size_t index = 1; index < (size_t)scores->shape[scores->rank - 1]; index++)
        if (score(scores, output.data, index) > score(scores, output.data, best)) best = index;
    printf("%zu %.3f\n", best, score(scores, output.data, best));

    free(input.data);
    free(output.data);
    classifier_free(model);
    return 0;
}
