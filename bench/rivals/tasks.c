// The three functions behind ISPC's `launch`, on OpenMP. They serve one launch along x in each function.

#include <omp.h>
#include <stdint.h>
#include <stdlib.h>

typedef void Task(void *arguments, int thread, int threads, int task, int tasks, int x, int y, int z,
                  int width, int height, int depth);

void *ISPCAlloc(void **handle, int64_t size, int32_t alignment) {
    return *handle = aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

void ISPCLaunch(void **handle, Task *task, void *arguments, int width, int height, int depth) {
#pragma omp parallel for schedule(dynamic)
    for (int x = 0; x < width; ++x)
        task(arguments, omp_get_thread_num(), omp_get_num_threads(), x, width, x, 0, 0, width, 1, 1);
}

void ISPCSync(void *handle) { free(handle); }
