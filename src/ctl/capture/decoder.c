// The start of a fragmented segment goes to the tracker as soon as it is there, marked as partial.
// So its flow shows a gap if the rest never comes, and none if it comes late or is sent again.
#include "ctl/capture/decoder.h"

#include <errno.h>
#include <netinet/tcp.h>

// The max depth of fragments inside fragments, as in tunnels.
#define MAX_NESTING 8

static void on_loss(void *context, uint32_t route, uint64_t position)
{
    tracker_note_loss(context, route, position);
}

void decoder_init(struct decoder *decoder, struct tracker *tracker)
{
    *decoder = (struct decoder){.tracker = tracker};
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

// Leaves out the bytes that went to the tracker with earlier fragments.
static int add_joined(struct decoder *decoder, const struct packet *packet,
                      struct tcp_segment *segment, const struct joined *joined)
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
    for (int i = 0; i < MAX_NESTING && result == SEGMENT_FRAGMENT; i++) {
        if (dissection->fragment.offset > 0)
            return 0;
        dissection->rest.whole++; // for the inner packet's next fragment
        result = segment_resume(dissection);
    }
    if (result == SEGMENT_FOUND || result == SEGMENT_SKIPPED)
        fragments_identify(joined->datagram);
    if (result != SEGMENT_FOUND)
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
        if (result == SEGMENT_FOUND)
            return add_joined(decoder, packet, &dissection->segment, &joined);
    }
    count_left_out(decoder, result, dissection->layer);
    return 0;
}

int decoder_add(struct decoder *decoder, const struct packet *packet, int64_t file_offset)
{
    fragments_expire(&decoder->fragments, packet->time);
    struct dissection dissection;
    enum segment_result result = segment_parse(packet, &dissection);
    if (result == SEGMENT_FRAGMENT)
        return add_fragment(decoder, packet, &dissection);
    if (result != SEGMENT_FOUND) {
        count_left_out(decoder, result, dissection.layer);
        return 0;
    }
    if (file_offset >= 0)
        file_offset += dissection.segment.payload.data - packet->frame.data;
    return tracker_add(decoder->tracker, packet, &dissection.segment, file_offset);
}

void decoder_finish(struct decoder *decoder)
{
    fragments_finish(&decoder->fragments);
}
