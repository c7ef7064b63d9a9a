/* A linked client that goes through the C API's kinds of argument. It prints each expectation that fails. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "NeuralNetworks.h"

static _Atomic int failures;

#define EXPECT(condition) ((condition) || (printf("line %d: %s\n", __LINE__, #condition), failures++))
#define GIVES(code, call) EXPECT(ANeuralNetworks##call == ANEURALNETWORKS_##code)
#define OK(call) GIVES(NO_ERROR, call)

static const uint32_t first[] = {0}, second[] = {1}, pair[] = {2, 2};
static const ANeuralNetworksOperandType any_shape = {ANEURALNETWORKS_TENSOR_FLOAT32, 0, NULL, 0, 0};
static const ANeuralNetworksOperandType square = {ANEURALNETWORKS_TENSOR_FLOAT32, 2, pair, 0, 0};
static const float x[] = {-1, 2, 3, -4}, rectified[] = {0, 2, 3, 0};

static ANeuralNetworksModel *one_operation(int32_t code, const ANeuralNetworksOperandType *input) {
    ANeuralNetworksModel *model;
    OK(Model_create(&model));
    OK(Model_addOperand(model, input));
    OK(Model_addOperand(model, &any_shape));
    OK(Model_addOperation(model, code, 1, first, 1, second));
    OK(Model_identifyInputsAndOutputs(model, 1, first, 1, second));
    return model;
}

static ANeuralNetworksCompilation *compile(ANeuralNetworksModel *model) {
    ANeuralNetworksCompilation *compilation;
    OK(Model_finish(model));
    OK(Compilation_create(model, &compilation));
    OK(Compilation_finish(compilation));
    ANeuralNetworksModel_free(model);
    return compilation;
}

/* Several threads run this as their first call, and so race to start Python. */
static void *asynchronous_run(void *unused) {
    ANeuralNetworksCompilation *compilation = compile(one_operation(ANEURALNETWORKS_RELU, &any_shape));
    ANeuralNetworksExecution *execution;
    ANeuralNetworksEvent *event;
    float y[4];
    int fence = 0;
    OK(Execution_create(compilation, &execution));
    OK(Execution_setInput(execution, 0, &square, x, sizeof x));
    OK(Execution_setOutput(execution, 0, NULL, y, sizeof y));
    OK(Execution_startCompute(execution, &event));
    GIVES(BAD_DATA, Event_getSyncFenceFd(event, &fence));
    OK(Event_wait(event));
    EXPECT(fence == -1 && !memcmp(y, rectified, sizeof y));
    ANeuralNetworksEvent_free(event);
    ANeuralNetworksExecution_free(execution);
    ANeuralNetworksCompilation_free(compilation);
    return unused;
}

static void errors(void) {
    ANeuralNetworksModel *model = one_operation(ANEURALNETWORKS_RELU, &square);
    ANeuralNetworksCompilation *compilation = (void *)1;
    ANeuralNetworksMemory *memory;
    ANeuralNetworksEvent *event;
    GIVES(UNEXPECTED_NULL, Model_create(NULL));
    GIVES(UNEXPECTED_NULL, Model_finish(NULL));
    GIVES(UNEXPECTED_NULL, Model_addOperand(model, NULL));
    GIVES(UNEXPECTED_NULL, Model_setOperandValue(model, 0, NULL, 4));
    GIVES(UNEXPECTED_NULL, Model_addOperation(model, ANEURALNETWORKS_RELU, 1, NULL, 1, second));
    GIVES(BAD_DATA, Model_addOperation(model, ANEURALNETWORKS_ADD, 1, first, 1, second));
    GIVES(BAD_DATA, Model_addOperationEx(model, ANEURALNETWORKS_RELU, 1, first, 1, second));
    GIVES(BAD_DATA, Compilation_finish((ANeuralNetworksCompilation *)model));
    GIVES(BAD_STATE, Compilation_create(model, &compilation));
    EXPECT(compilation == NULL);
    GIVES(UNMAPPABLE, Memory_createFromAHardwareBuffer((const AHardwareBuffer *)x, &memory));
    GIVES(BAD_DATA, Event_createFromSyncFenceFd(1, &event));
    ANeuralNetworksModel_free(model);
    ANeuralNetworksModel_free(NULL);
    GIVES(BAD_DATA, Model_finish(model));
}

static void short_output(void) {
    ANeuralNetworksCompilation *compilation = compile(one_operation(ANEURALNETWORKS_RELU, &square));
    ANeuralNetworksExecution *execution;
    uint32_t rank = 0, dimensions[2] = {0};
    float y[1];
    OK(Execution_create(compilation, &execution));
    OK(Execution_setInput(execution, 0, NULL, x, sizeof x));
    OK(Execution_setOutput(execution, 0, NULL, y, sizeof y));
    GIVES(OUTPUT_INSUFFICIENT_SIZE, Execution_compute(execution));
    GIVES(OUTPUT_INSUFFICIENT_SIZE, Execution_getOutputOperandRank(execution, 0, &rank));
    GIVES(OUTPUT_INSUFFICIENT_SIZE, Execution_getOutputOperandDimensions(execution, 0, dimensions));
    EXPECT(rank == 2 && !memcmp(dimensions, pair, sizeof pair));
}

static ANeuralNetworksDevice *device_named(const char *wanted) {
    ANeuralNetworksDevice *device = NULL;
    uint32_t count = 0;
    const char *name = "";
    OK(_getDeviceCount(&count));
    GIVES(BAD_DATA, _getDevice(count, &device));
    for (uint32_t index = 0; index < count && strcmp(name, wanted); index++) {
        OK(_getDevice(index, &device));
        OK(Device_getName(device, &name));
    }
    EXPECT(!strcmp(name, wanted));
    return device;
}

static void per_channel_on_one_device_in_shared_memory(void) {
    const ANeuralNetworksOperandType weights = {ANEURALNETWORKS_TENSOR_QUANT8_SYMM_PER_CHANNEL, 2, pair, 0, 0};
    const ANeuralNetworksSymmPerChannelQuantParams channels = {1, 2, (const float[]){0.5f, 2}};
    const ANeuralNetworksDevice *device = device_named("cpu");
    ANeuralNetworksModel *model = one_operation(ANEURALNETWORKS_DEQUANTIZE, &weights);
    ANeuralNetworksCompilation *compilation;
    ANeuralNetworksExecution *execution;
    ANeuralNetworksMemory *memory;
    ANeuralNetworksBurst *burst;
    bool supported = false;
    int64_t level = 0;
    uint64_t duration = 0;
    uint32_t alignment = 0;
    float y[4];
    int fd = memfd_create("tensors", 0);
    EXPECT(pwrite(fd, (const int8_t[]){2, 2, -4, 3}, 4, 16) == 4);
    OK(Memory_createFromFd(20, PROT_READ | PROT_WRITE, fd, 0, &memory));
    OK(Device_getFeatureLevel(device, &level));
    OK(Model_setOperandSymmPerChannelQuantParams(model, 0, &channels));
    OK(Model_finish(model));
    OK(Model_getSupportedOperationsForDevices(model, &device, 1, &supported));
    OK(Compilation_createForDevices(model, &device, 1, &compilation));
    OK(Compilation_setCaching(compilation, "cache", (const uint8_t[32]){0}));
    OK(Compilation_finish(compilation));
    OK(Compilation_getPreferredMemoryAlignmentForInput(compilation, 0, &alignment));
    OK(Burst_create(compilation, &burst));
    OK(Execution_create(compilation, &execution));
    OK(Execution_setMeasureTiming(execution, true));
    OK(Execution_setInputFromMemory(execution, 0, NULL, memory, 16, 4));
    OK(Execution_setOutputFromMemory(execution, 0, NULL, memory, 0, 16));
    GIVES(BAD_STATE, Execution_getDuration(execution, ANEURALNETWORKS_DURATION_IN_DRIVER, &duration));
    EXPECT(duration == UINT64_MAX);
    OK(Execution_burstCompute(execution, burst));
    OK(Execution_getDuration(execution, ANEURALNETWORKS_DURATION_IN_DRIVER, &duration));
    EXPECT(pread(fd, y, sizeof y, 0) == sizeof y && !memcmp(y, (const float[]){1, 4, -2, 6}, sizeof y));
    EXPECT(supported && duration < UINT64_MAX && alignment == 64 && level == ANeuralNetworks_getRuntimeFeatureLevel());
}

int main(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, asynchronous_run, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    EXPECT(signal(SIGINT, SIG_DFL) == SIG_DFL && signal(SIGPIPE, SIG_DFL) == SIG_DFL);
    EXPECT(ANeuralNetworks_getDefaultLoopTimeout() == 2000000000);
    errors();
    short_output();
    per_channel_on_one_device_in_shared_memory();
    return failures;
}
