/* libamdhip64: streams, each with a thread of its own, events and graphs.
 *
 * With STAND_IN_BLOCKING, launching a graph waits until it has run, which NCCL's manual warns of.
 * With STAND_IN_DEFECTS, ending a capture of three streams crashes, as it does in HIP 7.2.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"

#define STREAM_MAGIC 0x63636c7374726d31

/* Work that queues, graphs and events share. */
typedef struct {
    work_t work;
    _Atomic int owners;
    bool done;
    struct timespec done_at;
} task_t;

typedef struct node {
    struct node *next;
    task_t *task;
    uint64_t ticket;
} node_t;

typedef struct {
    node_t *first, *last;
} list_t;

typedef struct {
    list_t tasks;
    int device;
    uint64_t id;
    stream_t *origin;
} graph_t;

struct stream {
    uint64_t magic;
    int (*enqueue)(stream_t *, const work_t *);
    int (*follow)(stream_t *, stream_t *);
    uint64_t (*capture_id)(stream_t *);
    int device;
    list_t queue; /* Its first task is the one that runs. */
    bool closing;
    graph_t *capture;
    stream_t *next_in_capture;
    bool unjoined;
    pthread_t thread;
    pthread_cond_t has_work;
};

/* A place in a stream: a task, or a capture. */
typedef struct {
    int device;
    task_t *mark;
    stream_t *captured_on;
} event_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t task_done = PTHREAD_COND_INITIALIZER;

static task_t *new_task(work_t work) {
    task_t *task = calloc(1, sizeof *task);
    task->work = work;
    task->owners = 1;
    return task;
}

static void drop(void *data) {
    task_t *task = data;
    if (!task || --task->owners) return;
    if (task->work.release) task->work.release(task->work.data);
    free(task);
}

static void append(list_t *list, task_t *task, uint64_t ticket) {
    node_t *node = malloc(sizeof *node);
    *node = (node_t){NULL, task, ticket};
    task->owners++;
    *(list->first ? &list->last->next : &list->first) = node;
    list->last = node;
}

static void submit(stream_t *stream, task_t *task) {
    bool launches = !stream->capture && task->work.launch;
    uint64_t ticket = launches ? task->work.launch(task->work.data) : 0;
    pthread_mutex_lock(&lock);
    append(stream->capture ? &stream->capture->tasks : &stream->queue, task, ticket);
    stream->unjoined = true;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&lock);
}

static void *serve(void *data) {
    stream_t *stream = data;
    pthread_mutex_lock(&lock);
    while (stream->queue.first || !stream->closing) {
        node_t *node = stream->queue.first;
        if (!node) {
            pthread_cond_wait(&stream->has_work, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        task_t *task = node->task;
        if (task->work.run) task->work.run(task->work.data, node->ticket);
        pthread_mutex_lock(&lock);
        task->done = true;
        clock_gettime(CLOCK_MONOTONIC, &task->done_at);
        pthread_cond_broadcast(&task_done);
        pthread_mutex_unlock(&lock);
        drop(task);
        pthread_mutex_lock(&lock);
        stream->queue.first = node->next;
        free(node);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

int enqueue(stream_t *stream, const work_t *work) {
    task_t *task = new_task(*work);
    submit(stream, task);
    drop(task);
    return OK;
}

static void sleep_for_ever(void *data, uint64_t ticket) {
    for (;;) pause();
}

void hang(stream_t *stream) { enqueue(stream, &(work_t){.run = sleep_for_ever}); }

static void record(event_t *event, stream_t *stream) {
    drop(event->mark);
    event->mark = stream->capture ? NULL : new_task((work_t){0});
    event->captured_on = stream->capture ? stream : NULL;
    if (event->mark) submit(stream, event->mark);
}

static void await_mark(void *mark, uint64_t ticket) {
    pthread_mutex_lock(&lock);
    while (!((task_t *)mark)->done) pthread_cond_wait(&task_done, &lock);
    pthread_mutex_unlock(&lock);
}

/* A graph runs in the order of capture, so waiting within one only has to join the streams. */
static int wait_for(stream_t *stream, event_t *event) {
    stream_t *leader = event->captured_on;
    if (leader) {
        graph_t *capture = leader->capture;
        if (!capture || (stream->capture && stream->capture != capture)) return CAPTURE_ERROR;
        if (!stream->capture) {
            stream->capture = capture;
            stream->next_in_capture = capture->origin->next_in_capture;
            capture->origin->next_in_capture = stream;
        }
        stream->unjoined = true;
        if (leader != capture->origin && stream == capture->origin) leader->unjoined = false;
        return OK;
    }
    if (!event->mark) return OK;
    if (stream->capture) return CAPTURE_ERROR;
    event->mark->owners++;
    return enqueue(stream, &(work_t){.data = event->mark, .run = await_mark, .release = drop});
}

static int follow(stream_t *stream, stream_t *leader) {
    event_t event = {0};
    record(&event, leader);
    int result = wait_for(stream, &event);
    drop(event.mark);
    return result;
}

static uint64_t capture_id(stream_t *stream) { return stream->capture ? stream->capture->id : 0; }

bool is_usable_stream(const stream_t *stream) {
    if (stream && stream->magic == STREAM_MAGIC) return is_current(stream->device, "stream");
    fprintf(stderr, "stand-in: %p is not a stream\n", (void *)stream);
    return false;
}

#define CHECK_STREAM(stream) if (!is_usable_stream(stream)) return INVALID_HANDLE
#define CHECK_DEVICE(object, what) if (!is_current((object)->device, what)) return INVALID_HANDLE

int hipStreamCreateWithFlags(stream_t **out, unsigned flags) {
    if (flags != 1) return INVALID_VALUE;
    stream_t *stream = *out = malloc(sizeof *stream);
    *stream = (stream_t){STREAM_MAGIC, enqueue, follow, capture_id, .device = current_device()};
    pthread_cond_init(&stream->has_work, NULL);
    return pthread_create(&stream->thread, NULL, serve, stream) ? OUT_OF_MEMORY : OK;
}

int hipStreamDestroy(stream_t *stream) {
    CHECK_STREAM(stream);
    pthread_mutex_lock(&lock);
    stream->closing = true;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&lock);
    pthread_join(stream->thread, NULL);
    free(stream);
    return OK;
}

int hipStreamQuery(stream_t *stream) {
    CHECK_STREAM(stream);
    if (stream->capture) return CAPTURE_ERROR;
    pthread_mutex_lock(&lock);
    int result = stream->queue.first ? NOT_READY : OK;
    pthread_mutex_unlock(&lock);
    return result;
}

typedef struct {
    void (*function)(stream_t *, int, void *);
    stream_t *stream;
    void *data;
} callback_t;

static void run_callback(void *data, uint64_t ticket) {
    callback_t *callback = data;
    callback->function(callback->stream, OK, callback->data);
}

int hipStreamAddCallback(stream_t *stream, void (*function)(stream_t *, int, void *), void *data,
                         unsigned flags) {
    CHECK_STREAM(stream);
    if (flags) return INVALID_VALUE;
    if (stream->capture) return CAPTURE_ERROR;
    callback_t *callback = malloc(sizeof *callback);
    *callback = (callback_t){function, stream, data};
    return enqueue(stream, &(work_t){.data = callback, .run = run_callback, .release = free});
}

int hipEventCreate(event_t **event) {
    *event = calloc(1, sizeof **event);
    (*event)->device = current_device();
    return OK;
}

int hipEventDestroy(event_t *event) {
    CHECK_DEVICE(event, "event");
    drop(event->mark);
    free(event);
    return OK;
}

int hipEventRecord(event_t *event, stream_t *stream) {
    CHECK_STREAM(stream);
    CHECK_DEVICE(event, "event");
    record(event, stream);
    return OK;
}

int hipStreamWaitEvent(stream_t *stream, event_t *event, unsigned flags) {
    CHECK_STREAM(stream);
    CHECK_DEVICE(event, "event");
    return flags ? INVALID_VALUE : wait_for(stream, event);
}

int hipEventQuery(event_t *event) {
    CHECK_DEVICE(event, "event");
    if (event->captured_on) return CAPTURE_ERROR;
    pthread_mutex_lock(&lock);
    int result = !event->mark || event->mark->done ? OK : NOT_READY;
    pthread_mutex_unlock(&lock);
    return result;
}

int hipEventElapsedTime(float *millis, event_t *start, event_t *end) {
    if (!start->mark || !end->mark) return INVALID_HANDLE;
    int result = hipEventQuery(start) ?: hipEventQuery(end);
    if (result) return result;
    struct timespec from = start->mark->done_at, to = end->mark->done_at;
    *millis = (to.tv_sec - from.tv_sec) * 1e3 + (to.tv_nsec - from.tv_nsec) / 1e6;
    return OK;
}

static graph_t *new_graph(void) {
    static _Atomic uint64_t made;
    graph_t *graph = calloc(1, sizeof *graph);
    graph->device = current_device();
    graph->id = ++made;
    return graph;
}

int hipStreamBeginCapture(stream_t *stream, int mode) {
    CHECK_STREAM(stream);
    if (mode != 2 || stream->capture) return CAPTURE_ERROR;
    stream->capture = new_graph();
    stream->capture->origin = stream;
    stream->next_in_capture = NULL;
    return OK;
}

int hipStreamIsCapturing(stream_t *stream, int *status) {
    CHECK_STREAM(stream);
    *status = stream->capture != NULL;
    return OK;
}

int hipStreamEndCapture(stream_t *stream, graph_t **graph) {
    CHECK_STREAM(stream);
    if (!stream->capture || stream->capture->origin != stream) return CAPTURE_ERROR;
    *graph = stream->capture;
    int result = OK, streams = 0;
    for (stream_t *member = stream; member; member = member->next_in_capture) {
        if (++streams == 3 && getenv("STAND_IN_DEFECTS")) raise(SIGSEGV);
        member->capture = NULL;
        if (member != stream && member->unjoined) result = CAPTURE_ERROR;
    }
    return result;
}

int hipGraphInstantiate(graph_t **executable, graph_t *graph, void *bad, char *log, size_t bytes) {
    CHECK_DEVICE(graph, "graph");
    *executable = new_graph();
    for (node_t *node = graph->tasks.first; node; node = node->next)
        append(&(*executable)->tasks, node->task, 0);
    return OK;
}

/* Only a captured graph has an origin, which tells it from an executable one. */
int hipGraphLaunch(graph_t *executable, stream_t *stream) {
    CHECK_STREAM(stream);
    CHECK_DEVICE(executable, "graph");
    if (executable->origin) return INVALID_HANDLE;
    for (node_t *node = executable->tasks.first; node; node = node->next) submit(stream, node->task);
    while (getenv("STAND_IN_BLOCKING") && hipStreamQuery(stream) == NOT_READY) usleep(100);
    return OK;
}

static int destroy(graph_t *graph) {
    CHECK_DEVICE(graph, "graph");
    for (node_t *node = graph->tasks.first, *next; node; node = next) {
        next = node->next;
        drop(node->task);
        free(node);
    }
    free(graph);
    return OK;
}

int hipGraphDestroy(graph_t *graph) { return graph->origin ? destroy(graph) : INVALID_HANDLE; }
int hipGraphExecDestroy(graph_t *graph) { return graph->origin ? INVALID_HANDLE : destroy(graph); }
