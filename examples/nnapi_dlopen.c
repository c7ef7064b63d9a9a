/* Opens libneuralnetworks.so at run time, as Android's frameworks do, and computes relu(x + bias).
 *
 *     neurun nnapi-lib build
 *     cc -Ibuild examples/nnapi_dlopen.c -o build/example -ldl
 *     build/example build/libneuralnetworks.so
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "NeuralNetworks.h"

static void *library;

static void check(const char *function, int status) {
    if (status != ANEURALNETWORKS_NO_ERROR) {
        fprintf(stderr, "%s returned %d\n", function, status);
        exit(1);
    }
}

/* The header only lends its types: each function is looked up by name. */
#define FIND(name) ((__typeof__(&ANeuralNetworks##name))dlsym(library, "ANeuralNetworks" #name))
#define CALL(name, ...) check(#name, FIND(name)(__VA_ARGS__))

enum { X, BIAS, ACTIVATION, Y };

static ANeuralNetworksModel *build_model(void) {
    static const uint32_t shape[] = {2, 2}, inputs[] = {X, BIAS, ACTIVATION}, outputs[] = {Y};
    static const float bias[] = {10, 20, -30, 40};
    static const int32_t activation = ANEURALNETWORKS_FUSED_RELU;
    const ANeuralNetworksOperandType matrix = {ANEURALNETWORKS_TENSOR_FLOAT32, 2, shape, 0, 0};
    const ANeuralNetworksOperandType number = {ANEURALNETWORKS_INT32, 0, NULL, 0, 0};

    ANeuralNetworksModel *model;
    CALL(Model_create, &model);
    for (int operand = X; operand <= Y; operand++) {
        CALL(Model_addOperand, model, operand == ACTIVATION ? &number : &matrix);
    }
    CALL(Model_setOperandValue, model, BIAS, bias, sizeof bias);
    CALL(Model_setOperandValue, model, ACTIVATION, &activation, sizeof activation);
    CALL(Model_addOperation, model, ANEURALNETWORKS_ADD, 3, inputs, 1, outputs);
    CALL(Model_identifyInputsAndOutputs, model, 1, inputs, 1, outputs);
    CALL(Model_finish, model);
    return model;
}

int main(int argc, char **argv) {
    library = dlopen(argc > 1 ? argv[1] : "libneuralnetworks.so", RTLD_LAZY | RTLD_LOCAL);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    ANeuralNetworksModel *model = build_model();
    ANeuralNetworksCompilation *compilation;
    CALL(Compilation_create, model, &compilation);
    CALL(Compilation_finish, compilation);

    float x[] = {1, 2, 3, 4}, y[4];
    ANeuralNetworksExecution *execution;
    CALL(Execution_create, compilation, &execution);
    CALL(Execution_setInput, execution, 0, NULL, x, sizeof x);
    CALL(Execution_setOutput, execution, 0, NULL, y, sizeof y);
    CALL(Execution_compute, execution);
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);

    FIND(Execution_free)(execution);
    FIND(Compilation_free)(compilation);
    FIND(Model_free)(model);
    return dlclose(library);
}
