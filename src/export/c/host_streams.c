//: new_stream
/* A stream is a thread with a list of tasks. The library sees its first four fields. */
typedef struct { void *data; void (*run)(void *, uint64_t), (*release)(void *); uint64_t (*launch)(void *); } work_t;
typedef struct task { work_t work; uint64_t ticket; struct task *_Atomic next; _Atomic int is_done; } task_t;
struct graph { task_t first, *last; int is_complete; };
typedef struct stream {
  uint64_t magic;
  int (*enqueue)(struct stream *, const work_t *), (*follow)(struct stream *, struct stream *);
  uint64_t (*capture_id)(struct stream *);
  task_t first, *last;
  struct graph *capture;
  _Atomic int is_ended;
} stream_t;
static uint64_t capture_id(stream_t *s) { return s->capture && !s->capture->is_complete ? (uintptr_t)s->capture : 0; }
static int append(stream_t *s, work_t work, uint64_t ticket) {
  task_t *task = calloc(1, sizeof *task);
  if (!task) return 2;
  task->work = work, task->ticket = ticket;
  __atomic_exchange_n(capture_id(s) ? &s->capture->last : &s->last, task, __ATOMIC_SEQ_CST)->next = task;
  return 0;
}
static int enqueue(stream_t *s, const work_t *work) {
  return append(s, *work, work->launch && !capture_id(s) ? work->launch(work->data) : 0);
}
static void await(void *task, uint64_t ticket) { for ((void)ticket; !((task_t *)task)->is_done;) usleep(50); }
static int follow(stream_t *s, stream_t *leader) {
  if (capture_id(leader)) return s->capture = leader->capture, 0;
  return append(s, (work_t){.data = leader->last, .run = await}, 0);
}
static void *serve(void *stream) {
  stream_t *s = stream;
  for (task_t *task = &s->first;;) {
    for (task->is_done = 1; !task->next; usleep(200)) if (s->is_ended) return NULL;
    task = task->next;
    task->work.run(task->work.data, task->ticket);
    if (task->work.release) task->work.release(task->work.data);
  }
}
static stream_t *new_stream(void) {
  stream_t *s = calloc(1, sizeof *s);
  pthread_t thread;
  if (s) *s = (stream_t){0x63636c7374726d31, enqueue, follow, capture_id, .last = &s->first};
  if (!s || pthread_create(&thread, NULL, serve, s)) QUIT(2, "cannot make a stream");
  return pthread_detach(thread), s;
}
//: wait_for
static void wait_for(stream_t *s) { await(s->last, 0); }
//: end_stream
static void end_stream(stream_t *s) { s->is_ended = 1; }
//: delay
static void pause_for(void *unused, uint64_t microseconds) { (void)unused, usleep(microseconds); }
static void delay(stream_t *s, long microseconds) { append(s, (work_t){.run = pause_for}, microseconds); }
//: copy_on
static void copy_now(void *ends, uint64_t ticket) { (void)ticket, memmove(((char **)ends)[0], ((char **)ends)[1], ((size_t *)ends)[2]); }
static void copy_on(stream_t *s, char *to, char *from, size_t bytes) {
  void *ends[] = {to, from, (void *)bytes};
  append(s, (work_t){.data = memcpy(malloc(sizeof ends), ends, sizeof ends), .run = copy_now, .release = free}, 0);
}
//: begin_capture end_capture
static void begin_capture(stream_t *s) { s->capture = calloc(1, sizeof *s->capture), s->capture->last = &s->capture->first; }
static struct graph *end_capture(stream_t *s) { return s->capture->is_complete = 1, s->capture; }
//: launch_graph
static void launch_graph(struct graph *graph, stream_t *s) {
  for (task_t *task = graph->first.next; task; task = task->next)
    enqueue(s, &(work_t){task->work.data, task->work.run, NULL, task->work.launch});
}
//: end_graph
static void end_graph(struct graph *graph) {
  for (task_t *task = graph->first.next; task; task = task->next)
    if (task->work.release) task->work.release(task->work.data);
}
