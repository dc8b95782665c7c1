#include "ctl/capture/tracker.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "spliced/wire/capture/comment.h"

// Bytes that were in flight still arrive after a reset.
#define RESET_LINGER SECOND

// How far apart sequence numbers may be, and still belong to the same connection.
#define SAME_CONNECTION_REACH (1 << 20)

// Sequence numbers wrap around, so a longer gap takes several steps.
#define LONGEST_SKIP ((uint64_t)1 << 29)

// A key with this tunnel finds the newest tunnelled flow between two endpoints.
#define ANY_TUNNEL (NO_TUNNEL - 1)

// Each direction may have a VNI of its own, as under Cilium and OVN. And `tcpdump -i any` shows
// the same packets outside the tunnel too.
struct tunnel_keys {
    struct flow_key any, plain, of_sender[2];
    bool has_sent[2];
};

struct tracked {
    struct flow_key key;             // by its first packet
    struct tunnel_keys *tunnel_keys; // NULL until it is seen in a tunnel
    struct list by_age;
    struct flow flow;
    struct reorder directions[2];
    nanoseconds reset_time;
    uint64_t last_position[2]; // of each side's latest segment
    uint32_t last_route[2];
    uint32_t initial[2]; // the sequence number that each side's SYN had, or would have had
    bool has_initial[2];
    bool has_ended;
};

int tracker_init(struct tracker *tracker, struct tracker_limits limits, flow_handler *handler,
                 void *context)
{
    *tracker = (struct tracker){
        .shared = {.handler = handler, .context = context, .max_held_bytes = limits.held_bytes},
        .limits = limits,
    };
    list_init(&tracker->shared.held);
    list_init(&tracker->open);
    list_init(&tracker->reset);
    list_init(&tracker->ended);
    return hash_table_resize(&tracker->table, limits.open, NULL);
}

static struct tracked *find(const struct tracker *tracker, const struct segment *segment,
                            int64_t tunnel)
{
    struct flow *flow = flow_table_find(&tracker->table, &segment->from, &segment->to, tunnel);
    return flow ? CONTAINER_OF(flow, struct tracked, flow) : NULL;
}

static struct tracked *oldest(const struct list *list)
{
    return list_is_empty(list) ? NULL : CONTAINER_OF(list->next, struct tracked, by_age);
}

static void move_to(struct list *list, struct tracked *tracked)
{
    list_remove(&tracked->by_age);
    list_append(list, &tracked->by_age);
}

static void announce(struct tracker *tracker, enum flow_event_kind kind, struct flow *flow)
{
    struct flow_event event = {.kind = kind, .flow = flow, .time = flow->last_time};
    tracker->shared.handler(tracker->shared.context, &event);
}

void tracker_note_loss(struct tracker *tracker, uint32_t route, uint64_t position)
{
    struct tracker_loss *loss = &tracker->losses[route % TRACKER_LOSS_SLOTS];
    if (position >= loss->position)
        *loss = (struct tracker_loss){position, route};
}

// A loss before the side's latest segment would show as a gap.
static bool may_lack_end(const struct tracker *tracker, const struct tracked *tracked,
                         enum side side)
{
    uint32_t route = tracked->last_route[side];
    const struct tracker_loss *loss = &tracker->losses[route % TRACKER_LOSS_SLOTS];
    return !tracked->flow.streams[side].is_finished && route && loss->route == route &&
           loss->position >= tracked->last_position[side];
}

static void end_flow(struct tracker *tracker, struct tracked *tracked)
{
    struct flow *flow = &tracked->flow;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        reorder_flush(&tracked->directions[side]);
        flow->streams[side].may_lack_end = may_lack_end(tracker, tracked, side);
    }
    if (flow->ending == FLOW_STILL_OPEN && flow->streams[SIDE_CLIENT].is_finished &&
        flow->streams[SIDE_SERVER].is_finished)
        flow->ending = FLOW_CLOSED;
    announce(tracker, FLOW_END, flow);
    flow_free_names(flow);
    tracked->has_ended = true;
    move_to(&tracker->ended, tracked);
    tracker->open_count--;
    tracker->ended_count++;
}

static void remove_flow(struct tracker *tracker, struct tracked *tracked)
{
    if (!tracked->has_ended)
        end_flow(tracker, tracked);
    flow_table_remove(&tracker->table, &tracked->key);
    struct tunnel_keys *keys = tracked->tunnel_keys;
    if (keys) {
        flow_table_remove(&tracker->table, &keys->any);
        flow_table_remove(&tracker->table, &keys->plain);
        flow_table_remove(&tracker->table, &keys->of_sender[SIDE_CLIENT]);
        flow_table_remove(&tracker->table, &keys->of_sender[SIDE_SERVER]);
        free(keys);
    }
    list_remove(&tracked->by_age);
    tracker->ended_count--;
    free(tracked);
}

static void make_room(struct tracker *tracker)
{
    if (tracker->open_count >= tracker->limits.open && oldest(&tracker->reset))
        end_flow(tracker, oldest(&tracker->reset));
    if (tracker->open_count >= tracker->limits.open) {
        oldest(&tracker->open)->flow.ending = FLOW_FORGOTTEN;
        tracker->forgotten_count++;
        remove_flow(tracker, oldest(&tracker->open));
    }
    while (tracker->ended_count > tracker->limits.ended)
        remove_flow(tracker, oldest(&tracker->ended));
}

static int open_flow(struct tracker *tracker, const struct packet *packet,
                     const struct segment *segment, struct tracked **opened)
{
    make_room(tracker);
    struct tracked *tracked = *opened = calloc(1, sizeof(*tracked));
    if (!tracked)
        return -ENOMEM;
    bool has_syn = segment->flags & TH_SYN;
    bool is_server = has_syn ? segment->flags & TH_ACK : segment->from.port < segment->to.port;
    struct flow *flow = &tracked->flow;
    flow->number = tracker->flow_count++;
    flow->ends[SIDE_CLIENT] = is_server ? segment->to : segment->from;
    flow->ends[SIDE_SERVER] = is_server ? segment->from : segment->to;
    flow->tunnel = segment->tunnel;
    flow->first_time = flow->last_time = packet->time;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        flow->streams[side].lacks_start = !has_syn;
        reorder_init(&tracked->directions[side], &tracker->shared, flow, side);
    }
    flow_table_add(&tracker->table, &tracked->key, flow, segment->tunnel);
    list_append(&tracker->open, &tracked->by_age);
    tracker->open_count++;
    int error = comment_is(packet->comment, "open") ? flow_read_open(flow, packet->comment) : 0;
    announce(tracker, FLOW_OPEN, flow);
    return error;
}

static enum side sender_of(const struct tracked *tracked, const struct segment *segment)
{
    return flow_is_same_end(&tracked->flow.ends[SIDE_CLIENT], &segment->from) ? SIDE_CLIENT
                                                                              : SIDE_SERVER;
}

static bool is_near(uint32_t one, uint32_t other)
{
    return one - other + SAME_CONNECTION_REACH < 2 * SAME_CONNECTION_REACH;
}

// Whether a segment belongs to the flow, although its tunnel differs from the flow's so far.
static bool continues(const struct tracked *tracked, const struct segment *segment)
{
    enum side sender = sender_of(tracked, segment);
    enum side receiver = other_side(sender);
    if (segment->tunnel != NO_TUNNEL && tracked->tunnel_keys &&
        tracked->tunnel_keys->has_sent[sender])
        return false;
    bool has_syn = segment->flags & TH_SYN;
    if (tracked->has_initial[sender])
        return has_syn ? segment->sequence == tracked->initial[sender]
                       : is_near(segment->sequence, tracked->initial[sender]);
    if (!(segment->flags & TH_ACK) || !tracked->has_initial[receiver])
        return false;
    // A SYN can carry bytes, which its answer then acknowledges too.
    uint32_t acknowledged = segment->acknowledged - 1 - tracked->initial[receiver];
    return has_syn ? acknowledged <= tracked->flow.streams[receiver].offset
                   : is_near(acknowledged, 0);
}

static struct tracked *find_continued(const struct tracker *tracker, const struct segment *segment)
{
    struct tracked *tracked = find(tracker, segment, ANY_TUNNEL);
    if (tracked && continues(tracked, segment))
        return tracked;
    tracked = segment->tunnel == NO_TUNNEL ? NULL : find(tracker, segment, NO_TUNNEL);
    return tracked && continues(tracked, segment) ? tracked : NULL;
}

// Adds a key for the segment's tunnel, unless the flow `was_found` by that tunnel.
static int note_tunnel(struct tracker *tracker, struct tracked *tracked,
                       const struct segment *segment, bool was_found)
{
    if (was_found && segment->tunnel == NO_TUNNEL)
        return 0;
    struct flow *flow = &tracked->flow;
    struct tunnel_keys *keys = tracked->tunnel_keys;
    if (!keys) {
        if (!(keys = tracked->tunnel_keys = calloc(1, sizeof(*keys))))
            return -ENOMEM;
        flow->tunnel = segment->tunnel;
        flow_table_add(&tracker->table, &keys->any, flow, ANY_TUNNEL);
    }
    enum side sender = sender_of(tracked, segment);
    bool is_plain = segment->tunnel == NO_TUNNEL;
    keys->has_sent[sender] |= !is_plain;
    if (!was_found)
        flow_table_add(&tracker->table, is_plain ? &keys->plain : &keys->of_sender[sender], flow,
                       segment->tunnel);
    return 0;
}

// Whether the segment belongs to a new connection between the same ports.
static bool is_new_connection(const struct tracked *tracked, const struct segment *segment)
{
    enum side sender = sender_of(tracked, segment);
    if (!(segment->flags & TH_SYN) || !tracked->has_initial[sender])
        return false;
    bool is_repeat = segment->sequence == tracked->initial[sender];
    if (segment->flags & TH_ACK)
        return !is_repeat && (tracked->has_ended || tracked->flow.streams[sender].bytes > 0);
    return !is_repeat || tracked->has_ended;
}

// A client may try again after a reset, and a server may answer again with another number.
static void resume_handshake(struct tracked *tracked, const struct segment *segment)
{
    enum side sender = sender_of(tracked, segment);
    const struct flow_stream *streams = tracked->flow.streams;
    if (streams[SIDE_CLIENT].bytes + streams[SIDE_SERVER].bytes == 0)
        tracked->flow.ending = FLOW_STILL_OPEN;
    if (segment->sequence != tracked->initial[sender]) {
        tracked->initial[sender] = segment->sequence;
        tracked->directions[sender].has_sequence = false;
        tracked->directions[sender].furthest = 0;
        tracked->directions[sender].expected = 0;
    }
}

static void note_initial(struct tracked *tracked, enum side side, uint32_t sequence)
{
    if (!tracked->has_initial[side])
        tracked->initial[side] = sequence;
    tracked->has_initial[side] = true;
}

static int add_payload(struct tracked *tracked, const struct packet *packet,
                       const struct segment *segment, int64_t file_offset)
{
    enum side sender = sender_of(tracked, segment);
    struct reorder *own = &tracked->directions[sender];
    struct reorder *opposite = &tracked->directions[other_side(sender)];
    bool has_syn = segment->flags & TH_SYN;
    uint32_t sequence = segment->sequence + has_syn;
    if (has_syn)
        reorder_set_start(own, sequence);
    if (segment->flags & TH_ACK) {
        // If the SYN-ACK was not captured, the client's ACK shows where the server starts.
        bool follows_syn = own->has_sequence && sequence == tracked->initial[sender] + 1 &&
                           !tracked->flow.streams[sender].lacks_start;
        if (has_syn || follows_syn)
            reorder_set_start(opposite, segment->acknowledged);
        reorder_acknowledge(opposite, segment->acknowledged);
    }
    if (comment_is(packet->comment, "gap"))
        reorder_skip_to(own, sequence, packet->time);
    struct piece piece = {segment->payload, segment->missing, file_offset, packet->time,
                          segment->flags & TH_FIN};
    if (!own->has_sequence && piece.bytes.length + piece.missing > 0)
        tracked->flow.streams[sender].lacks_start = true;
    if (segment->is_partial) {
        reorder_expect(own, sequence, piece.bytes.length + piece.missing);
        piece.missing = 0;
        piece.is_last = false;
    }
    return reorder_add(own, sequence, &piece);
}

static int advance(struct tracker *tracker, struct tracked *tracked, const struct packet *packet,
                   const struct segment *segment, int64_t file_offset)
{
    struct flow *flow = &tracked->flow;
    flow->last_time = MAX(flow->last_time, packet->time);
    if (segment->flags & TH_SYN)
        resume_handshake(tracked, segment);
    int error = 0;
    if (!(segment->flags & TH_RST)) {
        error = add_payload(tracked, packet, segment, file_offset);
    } else if (flow->ending != FLOW_RESET) {
        flow->ending = FLOW_RESET;
        flow->resetter = sender_of(tracked, segment);
        tracked->reset_time = packet->time;
        move_to(&tracker->reset, tracked);
    }
    bool is_over = !flow->has_id && flow->streams[SIDE_CLIENT].is_finished &&
                   flow->streams[SIDE_SERVER].is_finished;
    if (error == 0 && comment_is(packet->comment, "close")) {
        error = flow_read_close(flow, packet->comment);
        is_over = true;
    }
    if (is_over)
        end_flow(tracker, tracked);
    else if (flow->ending != FLOW_RESET)
        move_to(&tracker->open, tracked);
    return error;
}

// The next file gives the connection a new handshake, with new sequence numbers. What was sent in
// files that are not there is a gap.
static void continue_in_section(struct tracked *tracked, const struct packet *packet)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        struct reorder *direction = &tracked->directions[side];
        const struct flow_stream *stream = &tracked->flow.streams[side];
        reorder_flush(direction);
        uint64_t offset = flow_open_offset(packet->comment, side);
        bool is_whole =
            !stream->is_left_out && !(tracked->flow.first && stream->offset >= tracked->flow.first);
        for (uint64_t left = is_whole && offset > stream->offset ? offset - stream->offset : 0;
             left > 0;) {
            uint32_t step = (uint32_t)MIN(left, LONGEST_SKIP);
            reorder_skip_to(direction, direction->next_sequence + step, packet->time);
            left -= step;
        }
        direction->has_sequence = tracked->has_initial[side] = false;
    }
}

int tracker_add(struct tracker *tracker, const struct packet *packet, const struct segment *segment,
                int64_t file_offset)
{
    struct tracked *tracked;
    while ((tracked = oldest(&tracker->reset)) && packet->time - tracked->reset_time > RESET_LINGER)
        end_flow(tracker, tracked);

    tracked = find(tracker, segment, segment->tunnel);
    bool was_found = tracked != NULL;
    if (!was_found)
        tracked = find_continued(tracker, segment);
    if (tracked && tracker->joins_sections && !tracked->has_ended && segment->flags & TH_SYN &&
        comment_is(packet->comment, "open") &&
        flow_is_continued_by(&tracked->flow, packet->comment))
        continue_in_section(tracked, packet);
    if (tracked && is_new_connection(tracked, segment)) {
        remove_flow(tracker, tracked);
        tracked = NULL;
    }
    was_found |= !tracked;
    int error = tracked ? 0 : open_flow(tracker, packet, segment, &tracked);
    if (error == 0)
        error = note_tunnel(tracker, tracked, segment, was_found);
    if (error < 0)
        return error;
    enum side sender = sender_of(tracked, segment);
    tracker->segment_count++;
    // A reset's sequence number shows no gap before it.
    if (!(segment->flags & TH_RST)) {
        tracked->last_position[sender] = tracker->segment_count;
        tracked->last_route[sender] = segment->route;
    }
    note_initial(tracked, sender, segment->sequence - !(segment->flags & TH_SYN));
    if (segment->flags & TH_ACK)
        note_initial(tracked, other_side(sender), segment->acknowledged - 1);
    if (!tracked->has_ended)
        return advance(tracker, tracked, packet, segment, file_offset);
    if (!(segment->flags & TH_RST))
        tracker->late_bytes += reorder_count_late(&tracked->directions[sender], segment->sequence,
                                                  segment->payload.length + segment->missing);
    return 0;
}

void tracker_finish(struct tracker *tracker)
{
    if (!tracker->table.buckets)
        return;
    struct list *lists[] = {&tracker->reset, &tracker->open, &tracker->ended};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        while (oldest(lists[i]))
            remove_flow(tracker, oldest(lists[i]));
    hash_table_free(&tracker->table);
}
