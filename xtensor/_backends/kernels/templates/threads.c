// The threads that share the work of fused kernels on the host. They sleep soon after a kernel,
// so they hardly compete with those of BLAS, and a forked child starts its own.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <time.h>

typedef void (*Kernel)(void **pointers, int64_t first, int64_t last);

static struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work, is_done;
    int started, is_taken;
    _Atomic int active, is_idle;
    Kernel kernel;
    void **pointers;
    int64_t next, units, chunk;
} pool;

static void reset(void) {
    pool = (struct Pool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void start(void) {
    reset();
    pthread_atfork(0, 0, reset);
}

static int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Waking a thread takes longer than a small kernel, so wait awake a little for `flag` to clear.
static void linger(_Atomic int *flag) {
    pthread_mutex_unlock(&pool.lock);
    for (const int64_t end = microseconds() + 200; *flag && microseconds() < end;) sched_yield();
    pthread_mutex_lock(&pool.lock);
}

// Called with the lock held, which it drops while it works.
static void take_chunks(void) {
    pool.active++;
    while (pool.next < pool.units) {
        const int64_t first = pool.next, last = first + pool.chunk < pool.units ? first + pool.chunk : pool.units;
        pool.next = last;
        pthread_mutex_unlock(&pool.lock);
        pool.kernel(pool.pointers, first, last);
        pthread_mutex_lock(&pool.lock);
    }
    pool.is_idle = 1;
    if (--pool.active == 0) pthread_cond_signal(&pool.is_done);
}

static void *serve(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (pool.next >= pool.units) pthread_cond_wait(&pool.has_work, &pool.lock);
        take_chunks();
        linger(&pool.is_idle);
    }
}

void run(Kernel kernel, void **pointers, int64_t units, int64_t chunk, int threads) {
    pthread_mutex_lock(&pool.lock);
    if (pool.is_taken) {  // by another of the program's threads, so the cores are busy anyway
        pthread_mutex_unlock(&pool.lock);
        kernel(pointers, 0, units);
        return;
    }
    for (pthread_t thread; pool.started < threads - 1 && !pthread_create(&thread, 0, serve, 0); pool.started++)
        pthread_detach(thread);
    pool.is_taken = 1;
    pool.kernel = kernel;
    pool.pointers = pointers;
    pool.next = 0;
    pool.units = units;
    pool.chunk = chunk;
    pool.is_idle = 0;
    pthread_cond_broadcast(&pool.has_work);
    take_chunks();
    linger(&pool.active);
    while (pool.active) pthread_cond_wait(&pool.is_done, &pool.lock);
    pool.is_taken = 0;
    pthread_mutex_unlock(&pool.lock);
}

typedef struct { Kernel kernel; int64_t units, chunk, threads, pointers; } Call;
typedef struct { char *at[2]; int64_t stride; } Place;  // at the even steps, and at the odd ones

// The steps of a loop from `step` up to `last`, or to a fault. The first place has `flags` bools,
// and if those are all false the loop ends. The calls take the other places in turn.
int64_t repeat(const Call *calls, int64_t count, const Place *places, int64_t step,
               int64_t last, int64_t flags, const int64_t *fault) {
    for (; step < last && !*fault; step++) {
        int goes = flags < 0;
        for (int64_t n = 0; n < flags; n++) goes |= places->at[step % 2][n];
        if (!goes) break;
        const Place *place = places + 1;
        for (const Call *call = calls; call < calls + count && !*fault; call++) {
            void *pointers[call->pointers];
            for (int64_t n = 0; n < call->pointers; n++, place++)
                pointers[n] = place->at[step % 2] + step * place->stride;
            if (call->chunk) run(call->kernel, pointers, call->units, call->chunk, call->threads);
            else call->kernel(pointers, 0, call->units);
        }
    }
    return step;
}
