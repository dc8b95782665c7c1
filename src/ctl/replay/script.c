#include "ctl/replay/script.h"

#include <errno.h>

#include "ctl/replay/session.h"
#include "ctl/ui/output.h"

#define WINDOW_STEPS (128 * KIB)
#define WINDOW_BYTES (32 * MIB)

static bool comes_before(const struct step *one, const struct step *other)
{
    return one->time != other->time ? one->time < other->time : one->sequence < other->sequence;
}

static int push(struct script *script, const struct step *step)
{
    if (script->count == script->capacity) {
        size_t capacity = script->capacity + WINDOW_STEPS / 4;
        struct step *larger = reallocarray(script->heap, capacity, sizeof(*larger));
        if (!larger)
            return -ENOMEM;
        script->heap = larger;
        script->capacity = capacity;
    }
    size_t slot = script->count++;
    for (; slot > 0 && comes_before(step, &script->heap[(slot - 1) / 2]); slot = (slot - 1) / 2)
        script->heap[slot] = script->heap[(slot - 1) / 2];
    script->heap[slot] = *step;
    return 0;
}

// Copies the bytes that cannot be read again.
static int add_step(struct script *script, struct step *step, const struct flow_event *event)
{
    if (event->kind != FLOW_DATA || event->file_offset >= 0)
        return push(script, step);
    size_t length = (size_t)event->length;
    if (!(step->bytes = malloc(length)))
        return -ENOMEM;
    memcpy(step->bytes, event->bytes, length);
    if (push(script, step) < 0) {
        free(step->bytes);
        return -ENOMEM;
    }
    script->copied_bytes += length;
    return 0;
}

static struct step pop(struct script *script)
{
    struct step *heap = script->heap;
    struct step first = heap[0];
    struct step last = heap[--script->count];
    size_t slot = 0;
    for (size_t child; (child = 2 * slot + 1) < script->count; slot = child) {
        if (child + 1 < script->count && comes_before(&heap[child + 1], &heap[child]))
            child++;
        if (!comes_before(&heap[child], &last))
            break;
        heap[slot] = heap[child];
    }
    heap[slot] = last;
    return first;
}

static enum step_kind last_step(const struct flow *flow)
{
    if (flow->ending != FLOW_RESET)
        return flow->ending == FLOW_CLOSED ? STEP_CLOSE : STEP_LEAVE;
    // If spliced itself ended the connection, it reset the server too.
    bool is_servers =
        flow->reason ? strcmp(flow->reason, "server-reset") == 0 : flow->resetter == SIDE_SERVER;
    return is_servers ? STEP_SERVER_RESET : STEP_RESET;
}

// Returns false if the event needs no step.
static bool translate(const struct flow_event *event, struct step *step)
{
    const struct flow *flow = event->flow;
    bool is_clients = event->sender == SIDE_CLIENT;
    step->lacks_answers = flow->streams[SIDE_SERVER].is_left_out || flow_is_cut(flow, SIDE_SERVER);
    switch (event->kind) {
    case FLOW_OPEN:
        step->kind = STEP_CONNECT;
        return true;
    case FLOW_DATA:
        step->kind = is_clients ? STEP_SEND : STEP_ANSWER;
        step->file_offset = event->file_offset;
        return true;
    case FLOW_GAP:
        step->kind = STEP_ANSWER;
        return !is_clients;
    case FLOW_FINISH:
        step->kind = is_clients ? STEP_HALF_CLOSE : STEP_ANSWER_END;
        return true;
    default:
        step->kind = last_step(flow);
        return true;
    }
}

static void handle(void *context, const struct flow_event *event)
{
    struct script *script = context;
    struct flow *flow = event->flow;
    if (script->is_read || flow->is_udp ||
        (script->only != ALL_FLOWS && flow->number != script->only))
        return;
    if (event->kind == FLOW_OPEN)
        flow->user = session_new(&script->sessions, flow->number);
    struct step step = {.session = flow->user,
                        .sequence = script->sequence++,
                        .position = reader_position(script->reader),
                        .file_offset = -1,
                        .length = event->length};
    if (!translate(event, &step))
        return;
    script->latest = MAX(script->latest, event->time);
    if (step.session) {
        // Sorting must not change the order within a flow.
        step.time = step.kind == STEP_LEAVE ? script->latest : event->time;
        step.time = step.session->last_step_time = MAX(step.time, step.session->last_step_time);
    }
    if (!step.session || add_step(script, &step, event) < 0) {
        output_out_of_memory();
        script->has_failed = script->is_read = true;
    }
    script->is_read |= event->kind == FLOW_END && script->only != ALL_FLOWS;
}

int script_open(struct script *script, const char *const *paths, size_t path_count, uint64_t only,
                uint64_t limit)
{
    *script = (struct script){.only = only, .limit = limit};
    list_init(&script->sessions);
    script->reader = reader_open_all(paths, path_count, handle, script);
    if (!script->reader)
        return -EIO;
    script->reader->is_quiet = true;
    script->reader->progress.is_wanted = false;
    return 0;
}

bool script_next(struct script *script, struct step *step)
{
    while (!script->is_read && script->count < WINDOW_STEPS &&
           script->copied_bytes < WINDOW_BYTES) {
        int result = script->reader->offset < script->limit ? reader_step(script->reader) : 0;
        if (result > 0)
            continue;
        reader_end_flows(script->reader);
        script->has_failed |= result < 0;
        script->is_read = true;
    }
    if (script->has_failed || script->count == 0)
        return false;
    *step = pop(script);
    free(script->last_step_bytes);
    script->last_step_bytes = step->bytes;
    script->copied_bytes -= step->bytes ? (size_t)step->length : 0;
    return true;
}

void script_close(struct script *script)
{
    script->is_read = true;
    reader_close(&script->reader);
    list_for_each (struct session, session, &script->sessions, node)
        session_free(session);
    for (size_t i = 0; i < script->count; i++)
        free(script->heap[i].bytes);
    free(script->last_step_bytes);
    free(script->heap);
}
