/* Forwards each NNAPI function to a callback in neurun_nnapi.library.functions.
 *
 * Nothing here links against Python: in a process that already runs it, a second copy must not load.
 * generated.h has the paths of the environment and, for each function, one line of FUNCTIONS.
 */
#include <Python.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "NeuralNetworks.h"
#include "generated.h"

#define NAME(failure, type, name, parameters, arguments) #name,
#define SLOT(failure, type, name, parameters, arguments) SLOT_##name,
static const char *const names[] = {FUNCTIONS(NAME)};
enum { FUNCTIONS(SLOT) FUNCTION_COUNT };

static void *_Atomic callbacks[FUNCTION_COUNT];
static atomic_bool connected;

static void *python;
static int (*python_is_running)(void);
static pthread_once_t python_once = PTHREAD_ONCE_INIT;

#define PYTHON(function) ((__typeof__(&function))dlsym(python, #function))

static void complain(const char *what, const char *why) {
    fprintf(stderr, "libneuralnetworks: %s: %s\n", what, why);
}

static bool failed(PyStatus status) {
    if (!PYTHON(PyStatus_Exception)(status)) return false;
    complain("cannot start " EXECUTABLE, status.err_msg ? status.err_msg : "it exited");
    return true;
}

/* Isolated, so that the host keeps its locale and signal handlers, and its PYTHON* variables do no harm. */
static bool initialize(void) {
    PyPreConfig early;
    PYTHON(PyPreConfig_InitIsolatedConfig)(&early);
    early.utf8_mode = 1;
    if (failed(PYTHON(Py_PreInitialize)(&early))) return false;

    PyConfig config;
    PYTHON(PyConfig_InitIsolatedConfig)(&config);
    config.isolated = 0;
    config.user_site_directory = USER_SITE;
    bool started = !failed(PYTHON(PyConfig_SetBytesString)(&config, &config.executable, EXECUTABLE)) &&
                   !failed(PYTHON(Py_InitializeFromConfig)(&config));
    PYTHON(PyConfig_Clear)(&config);
    if (!started) return false;
    PYTHON(PyRun_SimpleStringFlags)(EXTEND_PATH, NULL);
    PYTHON(PyEval_SaveThread)();
    return true;
}

static void find_python(void) {
    python = dlopen(NULL, RTLD_NOW);
    /* Global, because extension modules look for Python's symbols there. */
    if (!PYTHON(Py_IsInitialized) || !PYTHON(Py_IsInitialized)()) python = dlopen(LIBPYTHON, RTLD_NOW | RTLD_GLOBAL);
    if (!python) {
        complain("cannot load Python", dlerror());
    } else if (PYTHON(Py_IsInitialized)() || initialize()) {
        python_is_running = PYTHON(Py_IsInitialized);
    }
}

static bool fill_callbacks(void) {
    PyObject *module = PYTHON(PyImport_ImportModule)("neurun_nnapi.library.functions");
    if (!module) return false;
    int slot = 0;
    for (; slot < FUNCTION_COUNT; slot++) {
        PyObject *address = PYTHON(PyObject_CallMethod)(module, "address", "s", names[slot]);
        if (!address) break;
        callbacks[slot] = PYTHON(PyLong_AsVoidPtr)(address);
        PYTHON(Py_DecRef)(address);
    }
    PYTHON(Py_DecRef)(module);
    return slot == FUNCTION_COUNT;
}

/* Unlike PyErr_Print, this does not end the process on SystemExit. */
static void report_exception(void) {
    PYTHON(PyErr_WriteUnraisable)(NULL);
    complain("cannot import neurun", "install it, and rebuild this library with `neurun nnapi-lib`");
}

static bool ready(void) {
    pthread_once(&python_once, find_python);
    /* A host's destructors may free objects after its Python has ended. */
    if (!python_is_running || !python_is_running()) return false;
    /* Outside the once: a thread that holds the GIL must not wait there for one that needs it. */
    if (!connected) {
        PyGILState_STATE gil = PYTHON(PyGILState_Ensure)();
        if (fill_callbacks()) connected = true;
        else report_exception();
        PYTHON(PyGILState_Release)(gil);
    }
    return connected;
}

#define FORWARD(failure, type, name, parameters, arguments)                               \
    __attribute__((visibility("default"))) type ANeuralNetworks##name parameters {        \
        return ready() ? ((type(*) parameters)callbacks[SLOT_##name])arguments : failure; \
    }
FUNCTIONS(FORWARD)
