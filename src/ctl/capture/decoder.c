// The start of a fragmented segment goes to the tracker as soon as it is there, marked as partial.
// So its flow shows a gap if the rest never comes, and none if it comes late or is sent again.
// A fragmented UDP datagram goes to its tracker only when it is whole.
#include "ctl/capture/decoder.h"

#include <errno.h>
#include <netinet/tcp.h>

// The max depth of fragments inside fragments, as in tunnels.
#define MAX_NESTING 8

static void on_loss(void *context, uint32_t route, uint64_t position)
{
    tracker_note_loss(context, route, position);
}

void decoder_init(struct decoder *decoder, struct tracker *tracker, struct udp_tracker *udp_tracker)
{
    *decoder = (struct decoder){.tracker = tracker, .udp_tracker = udp_tracker};
    fragments_init(&decoder->fragments, tracker->limits.fragment_bytes, on_loss, tracker);
}

static void count_left_out(struct decoder *decoder, enum segment_result result, struct layer layer)
{
    if (result != SEGMENT_SKIPPED) {
        decoder->broken++;
    } else if (layer.kind == LAYER_LINK) {
        decoder->unknown_links++;
        decoder->unknown_link = layer.number;
    } else {
        skipped_count(&decoder->skipped, layer);
    }
}

static int add_udp(struct decoder *decoder, const struct packet *packet,
                   const struct segment *datagram, int64_t file_offset)
{
    decoder->tracker->segment_count++;
    return udp_tracker_add(decoder->udp_tracker, packet, datagram, file_offset);
}

// Leaves out the bytes that went to the tracker with earlier fragments.
static int add_joined(struct decoder *decoder, const struct packet *packet, struct segment *segment,
                      const struct joined *joined)
{
    size_t start = (size_t)(segment->payload.data - joined->bytes.data);
    if (start < joined->old_length && !(segment->flags & TH_SYN)) {
        size_t old = MIN(joined->old_length - start, segment->payload.length);
        segment->payload.data += old;
        segment->payload.length -= old;
        segment->sequence += (uint32_t)old;
    }
    return tracker_add(decoder->tracker, packet, segment, -1);
}

static int add_partial(struct decoder *decoder, const struct packet *packet,
                       struct dissection *dissection, const struct joined *joined)
{
    if (joined->bytes.length < sizeof(struct tcphdr))
        return 0;
    enum segment_result result = segment_resume(dissection);
    // A datagram inside further fragments is noted when it reaches this point itself.
    bool is_new_udp = result == SEGMENT_UDP && !joined->was_identified;
    for (int i = 0; i < MAX_NESTING && result == SEGMENT_FRAGMENT; i++) {
        if (dissection->fragment.offset > 0)
            return 0;
        dissection->rest.whole++; // for the inner packet's next fragment
        result = segment_resume(dissection);
    }
    if (result == SEGMENT_TCP || result == SEGMENT_UDP || result == SEGMENT_SKIPPED)
        fragments_identify(joined->datagram);
    if (is_new_udp)
        return udp_tracker_note_unjoined(decoder->udp_tracker, packet, &dissection->segment);
    if (result != SEGMENT_TCP)
        return 0;
    dissection->segment.is_partial = true;
    return add_joined(decoder, packet, &dissection->segment, joined);
}

static int add_fragment(struct decoder *decoder, const struct packet *packet,
                        struct dissection *dissection)
{
    enum segment_result result = SEGMENT_FRAGMENT;
    for (int i = 0; i < MAX_NESTING && result == SEGMENT_FRAGMENT; i++) {
        struct joined joined;
        int error = fragments_add(&decoder->fragments, dissection, packet->time,
                                  decoder->tracker->segment_count, &joined);
        if (error == -EINVAL)
            break;
        if (error < 0 || !joined.datagram)
            return error;
        dissection->rest.at = (const uint8_t *)joined.bytes.data;
        dissection->rest.captured = joined.bytes.length;
        dissection->rest.whole = joined.whole;
        if (!joined.is_complete)
            return add_partial(decoder, packet, dissection, &joined);
        result = segment_resume(dissection);
        if (result == SEGMENT_TCP)
            return add_joined(decoder, packet, &dissection->segment, &joined);
        if (result == SEGMENT_UDP && joined.was_identified)
            udp_tracker_note_joined(decoder->udp_tracker, &dissection->segment);
        if (result == SEGMENT_UDP)
            return add_udp(decoder, packet, &dissection->segment, -1);
    }
    count_left_out(decoder, result, dissection->layer);
    return 0;
}

int decoder_add(struct decoder *decoder, const struct packet *packet, int64_t file_offset)
{
    fragments_expire(&decoder->fragments, packet->time);
    struct dissection dissection;
    enum segment_result result = segment_parse(packet, &dissection);
    if (packet->is_event && result != SEGMENT_UDP)
        return 0;
    if (result == SEGMENT_FRAGMENT)
        return add_fragment(decoder, packet, &dissection);
    if (result != SEGMENT_TCP && result != SEGMENT_UDP) {
        count_left_out(decoder, result, dissection.layer);
        return 0;
    }
    if (file_offset >= 0)
        file_offset += dissection.segment.payload.data - packet->frame.data;
    if (result == SEGMENT_UDP)
        return add_udp(decoder, packet, &dissection.segment, file_offset);
    return tracker_add(decoder->tracker, packet, &dissection.segment, file_offset);
}

void decoder_finish(struct decoder *decoder)
{
    fragments_finish(&decoder->fragments);
}
