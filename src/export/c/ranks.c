//: BY_RANK
#define BY_RANK(...) ((long[]){__VA_ARGS__}[r])
//: board meet
static struct { pthread_barrier_t barrier; ncclUniqueId ids[RANKS]; } *board;
static void meet(void) { pthread_barrier_wait(&board->barrier); }
static void open_board(void) {
  pthread_barrierattr_t shared;
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_init(&shared), pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board->barrier, &shared, RANKS);
}
//: on_threads
struct job { void (*work)(int r); int r; pthread_t thread; };
static void *do_job(void *job) { return ((struct job *)job)->work(((struct job *)job)->r), NULL; }
static void on_threads(void (*work)(int r), int first, int count) {
  struct job jobs[RANKS];
  for (int k = 0; k < count; k++) {
    jobs[k].work = work, jobs[k].r = first + k;
    if (pthread_create(&jobs[k].thread, NULL, do_job, &jobs[k])) QUIT(2, "cannot start a thread");
  }
  for (int k = 0; k < count; k++) pthread_join(jobs[k].thread, NULL);
}
//: is_child verdict
static int is_child(pid_t id) { return id < 0 ? perror("fork"), _exit(2), 0 : !id && !prctl(PR_SET_PDEATHSIG, SIGKILL); }
static void hung(int signal) { (void)signal, fprintf(stderr, "the ranks hung: no end after %d s\n", SECONDS), _exit(1); }
static int verdict(void) {
  signal(SIGALRM, hung), alarm(SECONDS);
  for (int status; wait(&status) > 0;)
    if (status == 65 << 8 || status == 66 << 8) return WEXITSTATUS(status) - 64;
    else if (status != 64 << 8) return fprintf(stderr, "a rank died: %s\n", WIFEXITED(status) ? "exit" : strsignal(WTERMSIG(status))), 1;
  return 0;
}
