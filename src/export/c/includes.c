//: ilogb signbit isnan fmin fmax INFINITY NAN
#include <math.h>
//: pthread_create pthread_barrier_t
#include <pthread.h>
//: main
#include <signal.h>
//: uint64_t uintptr_t
#include <stdint.h>
//: main
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
//: mmap
#include <sys/mman.h>
//: main
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
