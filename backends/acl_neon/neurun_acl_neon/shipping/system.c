/* What differs between systems and processors: threads, the clock, and the test for an instruction set. */

#ifdef _WIN32
#include <windows.h>

typedef HANDLE thread_t, semaphore_t;
#define THREAD_MAIN(name) static DWORD WINAPI name(void *given)
#define thread_start(thread, main, given) ((*(thread) = CreateThread(NULL, 0, main, given, 0, NULL)) != NULL)
#define thread_join(thread) (WaitForSingleObject(thread, INFINITE), CloseHandle(thread))
#define semaphore_open(semaphore) (*(semaphore) = CreateSemaphoreA(NULL, 0, LONG_MAX, NULL))
#define semaphore_close(semaphore) CloseHandle(*(semaphore))
static void semaphore_wait(semaphore_t *semaphore) { WaitForSingleObject(*semaphore, INFINITE); }
static void semaphore_post(semaphore_t *semaphore) { ReleaseSemaphore(*semaphore, 1, NULL); }
static double seconds_now(void) { return GetTickCount64() / 1e3; }
static int usable_processors(void) { return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

#else
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <time.h>

typedef pthread_t thread_t;
typedef sem_t semaphore_t;
#define THREAD_MAIN(name) static void *name(void *given)
#define thread_start(thread, main, given) (pthread_create(thread, NULL, main, given) == 0)
#define thread_join(thread) pthread_join(thread, NULL)
#define semaphore_open(semaphore) sem_init(semaphore, 0, 0)
#define semaphore_close(semaphore) sem_destroy(semaphore)
static void semaphore_wait(semaphore_t *semaphore) { sem_wait(semaphore); }
static void semaphore_post(semaphore_t *semaphore) { sem_post(semaphore); }

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int usable_processors(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}
#endif

/* HAS_ and then a feature, as LLVM names it but with _ for -. */
#ifdef __aarch64__
#include <sys/auxv.h>

#define HAS_neon (getauxval(AT_HWCAP) >> 1 & 1)
#define HAS_dotprod (getauxval(AT_HWCAP) >> 20 & 1)
#define HAS_fullfp16 (getauxval(AT_HWCAP) >> 10 & 1)
#define HAS_i8mm (getauxval(AT_HWCAP2) >> 13 & 1)
#define HAS_bf16 (getauxval(AT_HWCAP2) >> 14 & 1)

#else
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };

/* `saved` has a bit for each group of registers that the system must save for the feature to be usable. */
static inline int has_feature(unsigned leaf, unsigned subleaf, int word, int bit, unsigned saved) {
    unsigned words[4] = {0}, low, high;
    if (!__get_cpuid(1, words, words + 1, words + 2, words + 3) || !(words[ECX] >> 27 & 1)) return 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & saved) == saved && __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3) &&
           words[word] >> bit & 1;
}

#define HAS_fma has_feature(1, 0, ECX, 12, 0x06)
#define HAS_f16c has_feature(1, 0, ECX, 29, 0x06)
#define HAS_sse4a has_feature(0x80000001, 0, ECX, 6, 0)
#define HAS_avx2 has_feature(7, 0, EBX, 5, 0x06)
#define HAS_bmi2 has_feature(7, 0, EBX, 8, 0)
#define HAS_avxvnni has_feature(7, 1, EAX, 4, 0x06)
#define HAS_avx512f has_feature(7, 0, EBX, 16, 0xe6)
#define HAS_avx512dq has_feature(7, 0, EBX, 17, 0xe6)
#define HAS_avx512bw has_feature(7, 0, EBX, 30, 0xe6)
#define HAS_avx512vl has_feature(7, 0, EBX, 31, 0xe6)
#define HAS_avx512vbmi has_feature(7, 0, ECX, 1, 0xe6)
#define HAS_avx512vnni has_feature(7, 0, ECX, 11, 0xe6)
#define HAS_avx512bf16 has_feature(7, 1, EAX, 5, 0xe6)

/* Linux lets a process use the tile registers only once it has asked, since they enlarge every signal's frame. */
static inline int is_granted_tiles(void) {
#ifdef __linux__
    long result = 158; /* arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) */
    __asm__ volatile("syscall" : "+a"(result) : "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
    return result == 0;
#else
    return 0;
#endif
}

#define HAS_amx_tile (has_feature(7, 0, EDX, 24, 0x60000) && is_granted_tiles())
#define HAS_amx_int8 has_feature(7, 0, EDX, 25, 0x60000)
#define HAS_amx_bf16 has_feature(7, 0, EDX, 22, 0x60000)
#endif
