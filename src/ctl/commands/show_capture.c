#include "ctl/commands/show_capture.h"

#include <inttypes.h>

#include "ctl/capture/commands.h"
#include "ctl/ui/output.h"
#include "spliced/base/units.h"
#include "spliced/wire/diagnosis.h"
#include "spliced/wire/tail.h"

#define KEPT_BYTES (4 * KIB)

struct story {
    nanoseconds moved_at[2]; // by sender; 0 before its first byte
    bool awaits_answer;
    struct response_facts response;
    struct tail_state state;
};

struct search {
    struct show_target target;
    const struct flow *flow; // the match that is being read, or NULL
    struct story story;
    char *rings;
    size_t matches;
    json_t *reply; // for the last match
};

static struct tail tail_of(struct search *search)
{
    return (struct tail){&search->story.state, search->rings, KEPT_BYTES};
}

static void note_bytes(struct story *story, enum side sender, nanoseconds time)
{
    if (sender == SIDE_SERVER && story->awaits_answer) {
        nanoseconds took = MAX(time - story->moved_at[SIDE_CLIENT], 0);
        story->response.count++;
        story->response.total = MIN(story->response.total + MIN(took, DAY), 3650 * DAY);
        story->response.max = MAX(story->response.max, took);
    }
    story->awaits_answer = sender == SIDE_CLIENT;
    story->moved_at[sender] = time;
}

static const char *reason_of(const struct flow *flow)
{
    if (flow->reason)
        return flow->reason;
    if (flow->ending == FLOW_RESET)
        return flow->resetter == SIDE_CLIENT ? "client-reset" : "server-reset";
    return flow->ending == FLOW_CLOSED ? "done" : NULL;
}

static json_t *describe_direction(const struct story *story, const struct flow *flow,
                                  enum side sender, uint64_t total)
{
    json_t *out = json_with(json_object(), "bytes", json_count(total));
    out = json_with(out, "read_bytes", json_count(total));
    if (flow->is_udp)
        out = json_with(out, "datagrams", json_count(flow->datagrams[sender].captured));
    nanoseconds since = MAX(story->moved_at[sender], flow->first_time);
    return json_with(out, "idle_seconds", json_seconds(MAX(flow->last_time - since, 0)));
}

// A capture shows when bytes passed, and nothing of sockets.
static struct diagnosis diagnose(const struct story *story, const struct flow *flow)
{
    nanoseconds moved_at = MAX(story->moved_at[SIDE_CLIENT], story->moved_at[SIDE_SERVER]);
    struct diagnosis diagnosis = {
        .age = MAX(flow->last_time - flow->first_time, 0),
        .idle = MAX(flow->last_time - MAX(moved_at, flow->first_time), 0),
        .response = story->response,
    };
    const struct flow_stream *answers = &flow->streams[SIDE_SERVER];
    if (story->awaits_answer && !flow->is_one_way && !answers->is_left_out &&
        !flow_is_cut(flow, SIDE_SERVER))
        diagnosis.response.awaited = diagnosis.idle;
    return diagnosis;
}

static json_t *describe(struct search *search, const struct flow *flow)
{
    const char *reason = reason_of(flow);
    json_t *out = json_with(json_object(), "id", flow->has_id ? json_count(flow->id) : json_null());
    out = json_with(out, "flow", flow_name_json(flow));
    out = json_with(out, "transport", json_text(flow->is_udp ? "udp" : "tcp"));
    out = json_with(out, "state", json_text("captured"));
    out = json_with(out, "listener", json_text(flow->listener));
    out = json_with(out, "server", json_text(flow->server));
    out = json_with(out, "client_address", json_text(endpoint_text(&flow->ends[SIDE_CLIENT]).text));
    // In our own captures, the other end is made up from the listener's IP and the server's port.
    if (!flow->has_id)
        out = json_with(out, "server_address",
                        json_text(endpoint_text(&flow->ends[SIDE_SERVER]).text));
    struct diagnosis diagnosis = diagnose(&search->story, flow);
    out = json_with(out, "started", json_text(time_text(flow->first_time).text));
    out = json_with(out, "duration_seconds", json_seconds(diagnosis.age));
    out = json_with(out, "reason", json_text(reason));
    if (reason)
        out = json_with(out, "ended", json_text(time_text(flow->last_time).text));
    uint64_t totals[2];
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        totals[side] = MAX(flow->streams[side].offset, flow->streams[side].relayed);
        out = json_with(out, side == SIDE_CLIENT ? "from_client" : "from_server",
                        describe_direction(&search->story, flow, side, totals[side]));
    }
    out = json_with_explained_diagnosis(out, &diagnosis);
    return tail_describe(out, tail_of(search), flow->first_time, totals);
}

static bool is_target(const struct show_target *target, const struct flow *flow)
{
    return target->id ? flow_has_id(flow, target->id)
                      : flow->is_udp == target->is_udp && flow->number == target->number;
}

static void handle(void *context, const struct flow_event *event)
{
    struct search *search = context;
    if (event->kind == FLOW_OPEN && is_target(&search->target, event->flow)) {
        search->flow = event->flow;
        search->story = (struct story){0};
        search->matches++;
    }
    if (event->flow != search->flow)
        return;
    if (event->kind == FLOW_DATA || event->kind == FLOW_GAP) {
        note_bytes(&search->story, event->sender, event->time);
        tail_add(tail_of(search), event->sender, event->kind == FLOW_DATA ? TAIL_DATA : TAIL_MISSED,
                 event->time, event->offset, event->bytes, event->length);
    } else if (event->kind == FLOW_FINISH) {
        tail_add(tail_of(search), event->sender, TAIL_END, event->time, 0, NULL, 0);
    } else if (event->kind == FLOW_END) {
        json_decref(search->reply);
        search->reply = describe(search, event->flow);
        search->flow = NULL;
    }
}

static void report(struct reader *reader, const struct search *search)
{
    const struct show_target *target = &search->target;
    if (search->matches > 1)
        reader_log(reader, "%zu flows have id %" PRIu64 "; this is the last, and --flow picks one",
                   search->matches, target->id);
    if (search->matches > 0)
        return;
    if (target->id)
        report_no_id(reader, target->id);
    else
        report_no_flow(reader, target->is_udp, target->number);
}

json_t *show_capture(const struct invocation *invocation, struct show_target target)
{
    AUTO_FREE char *rings = malloc(tail_memory(KEPT_BYTES));
    if (!rings) {
        output_out_of_memory();
        return NULL;
    }
    struct search search = {.target = target, .rings = rings};
    AUTO_READER struct reader *reader =
        reader_open_all(invocation->words, invocation->word_count, handle, &search);
    if (!reader)
        return NULL;
    int result = 1;
    while (result > 0)
        result = reader_step(reader);
    if (result == 0)
        report(reader, &search);
    if (search.matches && !search.reply)
        output_out_of_memory();
    return search.reply;
}
