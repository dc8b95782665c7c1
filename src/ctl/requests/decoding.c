#include "ctl/requests/decoding.h"

#include <fcntl.h>

// Memory is checked after this much input. Each event counts as some bytes more.
#define MEMORY_CHECK_INTERVAL (256 * KIB)
#define EVENT_WEIGHT 32

// Linux gives clients their ports from here up.
#define FIRST_EPHEMERAL_PORT 32768

struct decoded_flow {
    struct decoding *decoding;
    const struct flow *flow;
    struct conversation *conversation; // NULL before the first bytes, and once evicted
    struct list link;                  // in `active`, while it has a conversation
    enum {
        DECODER_FIRST,
        DECODER_EVICTED, // a new one joins in mid-stream
        DECODER_LATER,
    } stage;
    bool is_reversed; // the flow's "client" is the server
    enum app_protocol protocol;
    enum opaque_reason opaque; // as counted in the omissions
    char client[sizeof("[]:65535") + INET6_ADDRSTRLEN];
    char client_ip[INET6_ADDRSTRLEN];
    char server[sizeof("[]:65535") + INET6_ADDRSTRLEN];
};

void decoding_init(struct decoding *decoding, const struct selection *selection,
                   decoded_request_handler *handler, void *context)
{
    *decoding = (struct decoding){.selection = selection, .handler = handler, .context = context};
    list_init(&decoding->active);
}

static void on_request(void *context, enum app_protocol protocol, const struct app_request *request)
{
    struct decoded_flow *state = context;
    struct decoding *decoding = state->decoding;
    const struct flow *flow = state->flow;
    struct decoded_request decoded = {
        .request = request,
        .flow = flow,
        .protocol = protocol,
        .result = request->result,
        .duration = -1,
        .client_end = &flow->ends[state->is_reversed ? SIDE_SERVER : SIDE_CLIENT],
        .client = state->client,
        .client_ip = state->client_ip,
        .server = flow->server && *flow->server ? flow->server : state->server,
    };
    if (is_answered(request->result)) {
        decoded.duration = request->answered_at - request->sent_at;
    } else if (request->result == REQUEST_UNANSWERED) {
        nanoseconds end = flow->ending == FLOW_STILL_OPEN ? decoding->now : flow->last_time;
        if (state->stage == DECODER_EVICTED || flow->ending == FLOW_FORGOTTEN ||
            flow->streams[SIDE_SERVER].is_left_out || flow_is_cut(flow, SIDE_SERVER))
            decoded.result = REQUEST_UNPAIRED;
        else
            decoded.duration = MAX(end - request->sent_at, 0);
    }
    decoding->omissions.requests++;
    decoding->omissions.unanswered += decoded.result == REQUEST_UNANSWERED;
    decoding->omissions.unpaired += decoded.result == REQUEST_UNPAIRED;
    if (!selection_has_request(decoding->selection, request, decoded.duration))
        return;
    decoding->omissions.selected++;
    decoding->handler(decoding->context, &decoded);
}

// A flow that seemed unknown may yet be recognised.
static void count_opaque(struct decoded_flow *state, enum opaque_reason reason)
{
    uint64_t *counts = state->decoding->omissions.opaque;
    counts[state->opaque]--;
    counts[reason]++;
    state->opaque = reason;
}

static void end_conversation(struct decoded_flow *state)
{
    if (!state->conversation)
        return;
    struct decoding *decoding = state->decoding;
    struct conversation_summary summary = conversation_end(state->conversation);
    state->conversation = NULL;
    state->protocol = summary.protocol;
    list_remove(&state->link);
    count_opaque(state, summary.opaque);
    if (summary.opaque != OPAQUE_ENCRYPTED && summary.opaque != OPAQUE_UNKNOWN)
        decoding->omissions.skipped_bytes +=
            summary.skipped[SIDE_CLIENT] + summary.skipped[SIDE_SERVER];
    decoding->omissions.ran_out_of_memory |= summary.ran_out_of_memory;
}

// The kernel's count covers whatever a decoder keeps. It is 0 without /proc.
static uint64_t resident_bytes(void)
{
    char line[128] = "";
    AUTO_CLOSE int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, line, sizeof(line) - 1) <= 0 || !strchr(line, ' '))
        return 0;
    return strtoull(strchr(line, ' '), NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void limit_memory(struct decoding *decoding, size_t added)
{
    decoding->unchecked_bytes += added + EVENT_WEIGHT;
    if (decoding->unchecked_bytes < MEMORY_CHECK_INTERVAL)
        return;
    decoding->unchecked_bytes = 0;
    if (resident_bytes() <= MAX_RESIDENT_BYTES)
        return;
    for (size_t left = (list_length(&decoding->active) + 1) / 2; left > 0; left--) {
        struct decoded_flow *idlest =
            CONTAINER_OF(decoding->active.next, struct decoded_flow, link);
        idlest->stage = DECODER_EVICTED;
        end_conversation(idlest);
        decoding->omissions.evicted_flows++;
    }
    trim_heap();
}

static bool start_conversation(struct decoded_flow *state)
{
    const struct flow_stream *streams = state->flow->streams;
    bool has_start = state->stage == DECODER_FIRST && !streams[SIDE_CLIENT].lacks_start &&
                     !streams[SIDE_SERVER].lacks_start;
    if (state->opaque != OPAQUE_NO && state->opaque != OPAQUE_UNKNOWN)
        return false;
    state->stage = DECODER_LATER;
    state->conversation = conversation_new(state->protocol, has_start, on_request, state);
    state->decoding->omissions.ran_out_of_memory |= !state->conversation;
    return state->conversation != NULL;
}

static void add_bytes(struct decoded_flow *state, const struct flow_event *event)
{
    if (event->kind == FLOW_GAP)
        state->decoding->omissions.lost_bytes += event->length;
    if (!state->conversation && !start_conversation(state))
        return;
    enum side sender = state->is_reversed ? other_side(event->sender) : event->sender;
    if (event->kind == FLOW_GAP)
        conversation_add_gap(state->conversation, sender, event->length);
    else
        conversation_add(state->conversation, sender,
                         (struct bytes){event->bytes, (size_t)event->length}, event->time);
    count_opaque(state, conversation_summary(state->conversation).opaque);
    list_remove(&state->link);
    list_append(&state->decoding->active, &state->link);
    limit_memory(state->decoding, event->kind == FLOW_DATA ? (size_t)event->length : 0);
}

// Without a handshake, the reader takes the lower port for the server's. If that could be a
// client's port too, the first bytes decide.
static bool has_doubtful_sides(const struct flow *flow)
{
    return !flow->is_udp && !flow->has_id && flow->streams[SIDE_CLIENT].lacks_start &&
           flow->streams[SIDE_SERVER].lacks_start &&
           flow->ends[SIDE_SERVER].port >= FIRST_EPHEMERAL_PORT;
}

static bool shows_reversed_sides(const struct flow_event *event)
{
    struct bytes bytes = {event->bytes, (size_t)event->length};
    if (event->kind != FLOW_DATA)
        return false;
    if (conversation_recognises(SIDE_CLIENT, bytes))
        return event->sender == SIDE_SERVER;
    return event->sender == SIDE_CLIENT && conversation_recognises(SIDE_SERVER, bytes);
}

static void open_flow(struct decoding *decoding, struct flow *flow, bool is_reversed)
{
    const struct endpoint ends[] = {flow->ends[is_reversed], flow->ends[!is_reversed]};
    struct omissions *omissions = &decoding->omissions;
    if (flow->is_udp) {
        omissions->udp_flows++;
        return;
    }
    if (!selection_has_flow(decoding->selection, flow, ends)) {
        omissions->filtered_flows++;
        return;
    }
    struct decoded_flow *state = flow->user = malloc(sizeof(*state));
    omissions->ran_out_of_memory |= !state;
    if (!state)
        return;
    *state = (struct decoded_flow){.decoding = decoding,
                                   .flow = flow,
                                   .is_reversed = is_reversed,
                                   .protocol = decoding->selection->protocol};
    memcpy(state->client, endpoint_text(&ends[SIDE_CLIENT]).text, sizeof(state->client));
    memcpy(state->client_ip, endpoint_ip_text(&ends[SIDE_CLIENT]).text, sizeof(state->client_ip));
    memcpy(state->server, endpoint_text(&ends[SIDE_SERVER]).text, sizeof(state->server));
    omissions->connections++;
    omissions->opaque[OPAQUE_NO]++;
}

static void end_flow(struct decoded_flow *state, struct flow *flow)
{
    end_conversation(state);
    state->decoding->omissions.one_sided_flows +=
        flow->streams[SIDE_CLIENT].is_left_out || flow->streams[SIDE_SERVER].is_left_out ||
        flow_is_cut(flow, SIDE_CLIENT) || flow_is_cut(flow, SIDE_SERVER);
    flow->user = NULL;
    free(state);
}

void decoding_handle(void *context, const struct flow_event *event)
{
    struct decoding *decoding = context;
    struct flow *flow = event->flow;
    bool has_bytes = event->kind == FLOW_DATA || event->kind == FLOW_GAP;
    decoding->now = MAX(decoding->now, event->time);
    if (event->kind == FLOW_OPEN && !has_doubtful_sides(flow))
        open_flow(decoding, flow, false);
    else if (has_bytes && !flow->user && has_doubtful_sides(flow) &&
             flow->streams[SIDE_CLIENT].offset + flow->streams[SIDE_SERVER].offset == event->length)
        open_flow(decoding, flow, shows_reversed_sides(event));
    struct decoded_flow *state = flow->user;
    if (state && has_bytes)
        add_bytes(state, event);
    else if (state && event->kind == FLOW_END)
        end_flow(state, flow);
}
