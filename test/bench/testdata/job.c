// A tightly coupled job: about 100 µs of work on each rank, then an allreduce, until SIGUSR1.
// Rank 0 then writes the time at which each step ended to the file argv[1], as 64-bit nanoseconds.
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { STEP_NS = 100000, MOST_STEPS = 4000000, MEMORY = 64 << 20, SLICE = 256 << 10, CACHE_LINE = 64 };

static volatile sig_atomic_t stopped;
static volatile uint64_t result = 1;
static volatile char memory[MEMORY];
static int64_t ends[MOST_STEPS];

static void stop(int signal) { stopped = signal; }

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

// Like a real job it goes through its memory, so that a poll finds nothing of its own in the caches.
static void work(long rounds) {
    static size_t at;
    for (size_t end = at + SLICE; at < end; at += CACHE_LINE) memory[at]++;
    at %= MEMORY;
    uint64_t x = result;
    while (rounds--) x = x * x + 1;
    result = x;
}

static int64_t fastest(long rounds) {
    int64_t best = INT64_MAX;
    for (int i = 0; i < 1000; i++) {
        int64_t start = now();
        work(rounds);
        int64_t took = now() - start;
        if (took < best) best = took;
    }
    return best;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    signal(SIGUSR1, stop);
    if (rank == 0) memset(ends, 1, sizeof ends); // no page faults later

    // The work is a fixed amount, not a fixed time, so that every interruption delays it.
    int64_t sweep = fastest(0);
    long rounds = 100000 * (STEP_NS - sweep) / (fastest(100000) - sweep);
    if (rounds < 0) rounds = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        puts("running");
        fflush(stdout);
    }

    size_t steps = 0;
    for (int over = 0; !over && steps < MOST_STEPS; steps++) {
        work(rounds);
        int mine = stopped;
        MPI_Allreduce(&mine, &over, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        if (rank == 0) ends[steps] = now();
    }
    if (rank == 0) {
        FILE *out = fopen(argv[1], "wb");
        if (!out || fwrite(ends, sizeof *ends, steps, out) != steps || fclose(out)) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}
