#include "ctl/capture/udp_tracker.h"

#include <errno.h>

#include "spliced/wire/capture/capture.h"
#include "spliced/wire/capture/comment.h"

// Our own flows are in no tunnel, so in the table a value below NO_TUNNEL takes the tunnel's place.
#define KEY_ONE_WAY (NO_TUNNEL - 1)
#define KEY_OF_ID(id) (KEY_ONE_WAY - 1 - (int64_t)(id))

struct udp_flow {
    struct flow_key key;
    struct list by_age;
    struct flow flow;
    struct flow_datagrams datagrams[2];
};

// A packet or an event block, with what its comment says.
struct arrival {
    enum {
        ARRIVAL_OPEN,
        ARRIVAL_DATAGRAM,
        ARRIVAL_GAP,
        ARRIVAL_CLOSE
    } kind;
    enum {
        ORIGIN_OTHER,
        ORIGIN_SESSION,
        ORIGIN_ONE_WAY
    } origin;
    const struct segment *datagram;
    struct bytes comment;
    nanoseconds time;
    uint64_t id, offset; // of a session
    bool is_from_server; // only a guess for ORIGIN_OTHER
};

void udp_tracker_init(struct udp_tracker *tracker, size_t max_open, flow_handler *handler,
                      void *context)
{
    *tracker = (struct udp_tracker){.handler = handler, .context = context, .max_open = max_open};
    list_init(&tracker->open);
}

// The first sender is the client, unless it answers from a well-known port.
static struct arrival uncommented(const struct packet *packet, const struct segment *datagram)
{
    return (struct arrival){.kind = ARRIVAL_DATAGRAM,
                            .datagram = datagram,
                            .time = packet->time,
                            .is_from_server = datagram->from.port < IPPORT_RESERVED &&
                                              datagram->to.port >= IPPORT_RESERVED};
}

// Returns false for an event that a later release has added.
static bool read_comment(const struct packet *packet, struct arrival *arrival)
{
    struct bytes comment = packet->comment;
    if (!packet->is_event && !comment_is(comment, "data"))
        return true;
    arrival->comment = comment;
    arrival->origin = comment_has_key(comment, "id") ? ORIGIN_SESSION : ORIGIN_ONE_WAY;
    arrival->id = comment_number(comment, "id");
    arrival->offset = comment_number(comment, "offset");
    arrival->is_from_server = comment_has(comment, "sender", "server");
    if (!packet->is_event)
        return true;
    if (comment_is(comment, "gap"))
        arrival->kind = ARRIVAL_GAP;
    else if (comment_is(comment, "open") && arrival->origin == ORIGIN_SESSION)
        arrival->kind = ARRIVAL_OPEN;
    else if (comment_is(comment, "close") && arrival->origin == ORIGIN_SESSION)
        arrival->kind = ARRIVAL_CLOSE;
    return arrival->kind != ARRIVAL_DATAGRAM;
}

static int64_t key_of(const struct arrival *arrival)
{
    if (arrival->origin == ORIGIN_OTHER)
        return arrival->datagram->tunnel;
    return arrival->origin == ORIGIN_SESSION ? KEY_OF_ID(arrival->id) : KEY_ONE_WAY;
}

static struct flow *find(const struct udp_tracker *tracker, const struct segment *datagram,
                         int64_t key)
{
    if (!tracker->table.buckets)
        return NULL;
    return flow_table_find(&tracker->table, &datagram->from, &datagram->to, key);
}

static enum side sender_of(const struct flow *flow, const struct segment *datagram)
{
    return flow_is_same_end(&flow->ends[SIDE_CLIENT], &datagram->from) ? SIDE_CLIENT : SIDE_SERVER;
}

static void announce(const struct udp_tracker *tracker, enum flow_event_kind kind,
                     struct flow *flow)
{
    tracker->handler(tracker->context,
                     &(struct flow_event){.kind = kind, .flow = flow, .time = flow->last_time});
}

static void end_flow(struct udp_tracker *tracker, struct flow *flow)
{
    struct udp_flow *tracked = CONTAINER_OF(flow, struct udp_flow, flow);
    announce(tracker, FLOW_END, flow);
    flow_free_names(flow);
    flow_table_remove(&tracker->table, &tracked->key);
    list_remove(&tracked->by_age);
    tracker->open_count--;
    free(tracked);
}

static struct flow *oldest(const struct udp_tracker *tracker)
{
    return &CONTAINER_OF(tracker->open.next, struct udp_flow, by_age)->flow;
}

// A file that Wireshark has saved has no event blocks, but its packets still have the names.
static int read_identity(struct flow *flow, const struct arrival *arrival)
{
    if (arrival->kind == ARRIVAL_OPEN)
        return flow_read_open(flow, arrival->comment);
    flow->has_id = arrival->origin == ORIGIN_SESSION;
    flow->is_one_way = arrival->origin == ORIGIN_ONE_WAY;
    flow->id = arrival->id;
    if (!comment_has_key(arrival->comment, "listener"))
        return 0;
    flow->listener = comment_name(arrival->comment, "listener");
    flow->server = comment_name(arrival->comment, "server");
    return flow->listener && flow->server ? 0 : -ENOMEM;
}

// Returns NULL if memory ran out.
static struct flow *open_flow(struct udp_tracker *tracker, const struct arrival *arrival)
{
    if (!tracker->table.buckets && hash_table_resize(&tracker->table, tracker->max_open, NULL) < 0)
        return NULL;
    if (tracker->open_count >= tracker->max_open) {
        oldest(tracker)->ending = FLOW_FORGOTTEN;
        tracker->forgotten_count++;
        end_flow(tracker, oldest(tracker));
    }
    struct udp_flow *tracked = calloc(1, sizeof(*tracked));
    if (!tracked)
        return NULL;
    const struct segment *datagram = arrival->datagram;
    struct flow *flow = &tracked->flow;
    flow->is_udp = true;
    flow->datagrams = tracked->datagrams;
    flow->number = tracker->flow_count++;
    flow->ends[SIDE_CLIENT] = arrival->is_from_server ? datagram->to : datagram->from;
    flow->ends[SIDE_SERVER] = arrival->is_from_server ? datagram->from : datagram->to;
    flow->tunnel = datagram->tunnel;
    flow->first_time = flow->last_time = arrival->time;
    flow_table_add(&tracker->table, &tracked->key, flow, key_of(arrival));
    list_append(&tracker->open, &tracked->by_age);
    tracker->open_count++;
    int error = read_identity(flow, arrival);
    announce(tracker, FLOW_OPEN, flow);
    return error < 0 ? NULL : flow;
}

// Each file of a rotated capture introduces a session again, and a new daemon reuses the ids.
static bool starts_again(const struct flow *flow, const struct arrival *arrival)
{
    const struct flow_stream *stream =
        &flow->streams[arrival->is_from_server ? SIDE_SERVER : SIDE_CLIENT];
    return arrival->kind == ARRIVAL_OPEN ||
           (arrival->origin == ORIGIN_SESSION && arrival->kind != ARRIVAL_CLOSE &&
            arrival->offset < stream->offset);
}

// Returns NULL if memory ran out.
static struct flow *flow_for(struct udp_tracker *tracker, const struct arrival *arrival)
{
    struct flow *flow = find(tracker, arrival->datagram, key_of(arrival));
    bool goes_on = flow && tracker->joins_sections && arrival->kind == ARRIVAL_OPEN &&
                   flow_is_continued_by(flow, arrival->comment);
    if (flow && !goes_on && starts_again(flow, arrival)) {
        end_flow(tracker, flow);
        flow = NULL;
    }
    if (!flow)
        return open_flow(tracker, arrival);
    struct udp_flow *tracked = CONTAINER_OF(flow, struct udp_flow, flow);
    list_remove(&tracked->by_age);
    list_append(&tracker->open, &tracked->by_age);
    flow->last_time = MAX(flow->last_time, arrival->time);
    return flow;
}

// Fills in the event's offset, counts it, and passes it on.
static void deliver(const struct udp_tracker *tracker, struct flow_event event)
{
    struct flow_stream *stream = &event.flow->streams[event.sender];
    event.offset = stream->offset;
    stream->offset += event.length;
    if (event.kind == FLOW_GAP) {
        stream->gaps++;
        stream->missing_bytes += event.length;
    } else {
        event.flow->datagrams[event.sender].captured++;
        stream->bytes += event.length;
    }
    tracker->handler(tracker->context, &event);
}

static void add_gap(const struct udp_tracker *tracker, struct flow_event event, uint64_t length,
                    uint64_t datagrams)
{
    if (length == 0 && datagrams == 0)
        return;
    event.flow->datagrams[event.sender].dropped += datagrams;
    event.kind = FLOW_GAP;
    event.length = length;
    deliver(tracker, event);
}

static void add_payload(const struct udp_tracker *tracker, struct flow *flow,
                        const struct arrival *arrival, int64_t file_offset)
{
    const struct segment *datagram = arrival->datagram;
    struct flow_event event = {.flow = flow, .time = arrival->time, .file_offset = -1};
    if (arrival->origin == ORIGIN_OTHER)
        event.sender = sender_of(flow, datagram);
    else
        event.sender = arrival->is_from_server ? SIDE_SERVER : SIDE_CLIENT;
    uint64_t expected = flow->streams[event.sender].offset;
    uint64_t skipped = flow->has_id ? arrival->offset - expected : 0;
    if (arrival->kind == ARRIVAL_GAP) {
        uint64_t length = comment_number(arrival->comment, "length");
        add_gap(tracker, event,
                skipped + (flow->has_id ? length : MIN(length, CAPTURE_DATAGRAM_LONGEST)),
                comment_number(arrival->comment, "datagrams"));
        return;
    }
    if (skipped > 0)
        add_gap(tracker, event, skipped, MAX(comment_number(arrival->comment, "lost"), 1));
    struct flow_event data = event;
    data.kind = FLOW_DATA;
    data.bytes = datagram->payload.data;
    data.length = datagram->payload.length;
    data.file_offset = file_offset;
    deliver(tracker, data);
    add_gap(tracker, event, datagram->missing, 0);
}

// Each one-way datagram is balanced alone, so the flow has a server only while they all agree.
static int check_server(struct flow *flow, struct bytes comment)
{
    if (!flow->is_one_way || !flow->server)
        return 0;
    AUTO_FREE char *server = comment_name(comment, "server");
    if (server && strcmp(server, flow->server) != 0) {
        free(flow->server);
        flow->server = NULL;
    }
    return server ? 0 : -ENOMEM;
}

int udp_tracker_add(struct udp_tracker *tracker, const struct packet *packet,
                    const struct segment *datagram, int64_t file_offset)
{
    struct arrival arrival = uncommented(packet, datagram);
    if (!read_comment(packet, &arrival))
        return 0;
    struct flow *flow = flow_for(tracker, &arrival);
    if (!flow)
        return -ENOMEM;
    if (arrival.kind == ARRIVAL_CLOSE) {
        int error = flow_read_close(flow, arrival.comment);
        end_flow(tracker, flow);
        return error;
    }
    if (arrival.kind != ARRIVAL_OPEN)
        add_payload(tracker, flow, &arrival, file_offset);
    return check_server(flow, arrival.comment);
}

int udp_tracker_note_unjoined(struct udp_tracker *tracker, const struct packet *packet,
                              const struct segment *datagram)
{
    struct arrival arrival = uncommented(packet, datagram);
    struct flow *flow = flow_for(tracker, &arrival);
    if (!flow)
        return -ENOMEM;
    flow->datagrams[sender_of(flow, datagram)].unjoined++;
    return 0;
}

void udp_tracker_note_joined(struct udp_tracker *tracker, const struct segment *datagram)
{
    struct flow *flow = find(tracker, datagram, datagram->tunnel);
    struct flow_datagrams *counts = flow ? &flow->datagrams[sender_of(flow, datagram)] : NULL;
    if (counts && counts->unjoined > 0)
        counts->unjoined--;
}

void udp_tracker_finish(struct udp_tracker *tracker)
{
    while (tracker->open_count > 0)
        end_flow(tracker, oldest(tracker));
    hash_table_free(&tracker->table);
}
