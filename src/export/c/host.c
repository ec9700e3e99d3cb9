//: EACH_RANK
#define EACH_RANK for (int r = 0; r < RANKS; r++)
//: ALLOCATE
/* Nothing can be touched after its end. */
#define ALLOCATE(memory, bytes) if (mprotect(memory = mmap(NULL, bytes + 65536ul, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), \
  bytes, PROT_READ | PROT_WRITE)) QUIT(2, "out of memory")
//: VISIBLE COPY
#define VISIBLE AT
#define COPY(...)
