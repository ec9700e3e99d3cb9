//: EACH_RANK
#define EACH_RANK for (int r = 0; r < RANKS; r++)
//: ALLOCATE
#define ALLOCATE(memory, bytes) if (!(memory = aligned_alloc(4096, bytes))) QUIT(2, "out of memory")
//: VISIBLE COPY
#define VISIBLE AT
#define COPY(...)
