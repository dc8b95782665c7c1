#include "spliced/mirror/saved.h"

#include "spliced/mirror/sink.h"

static const char *kind_word(unsigned kind)
{
    static const char *const words[] = {
        [MIRROR_PIPE] = "pipe", [MIRROR_FILE] = "file", [MIRROR_STDOUT] = "stdout"};
    return words[kind];
}

static const char *format_word(unsigned format)
{
    static const char *const words[] = {[MIRROR_PCAPNG] = "pcapng",
                                        [MIRROR_TEXT] = "text",
                                        [MIRROR_HEX] = "hex",
                                        [MIRROR_RAW] = "raw"};
    return words[format];
}

void saved_sink_carry(struct carrier *carrier, struct saved_sink *saved)
{
    struct sink_conf *conf = &saved->conf;
    carry_name(carrier, "path", &conf->path);
    conf->kind = (enum mirror_kind)carry_word(carrier, "kind", conf->kind, kind_word,
                                              MIRROR_STDOUT + 1, MIRROR_SHADOW);
    if (conf->kind == MIRROR_SHADOW)
        carrier_refuse(carrier, "kind");
    unsigned format =
        carry_word(carrier, "format", conf->format, format_word, MIRROR_RAW + 1, MIRROR_RAW + 1);
    if (format > MIRROR_RAW)
        carrier_refuse(carrier, "format");
    else
        conf->format = (enum mirror_format)format;
    carry_count(carrier, "buffer", &conf->buffer);
    carry_count(carrier, "max_size", &conf->max_size);
    carry_unsigned(carrier, "keep", &conf->keep);
    carry_descriptor(carrier, "fd", &saved->fd);
    carry_descriptor(carrier, "watch_fd", &saved->watch_fd);
    saved->is_attached = carry_flag(carrier, "attached", saved->is_attached);
    saved->is_blank = carry_flag(carrier, "blank", saved->is_blank);
    carry_count(carrier, "size", &saved->size);
    carry_count(carrier, "seed", &saved->seed);
    carry_count(carrier, "epoch", &saved->epoch);
    carry_bytes(carrier, "unwritten", &saved->unwritten);
    carry_count(carrier, "unwritten_payload", &saved->unwritten_payload);
    carry_count(carrier, "bytes", &saved->totals.bytes);
    carry_count(carrier, "dropped_bytes", &saved->totals.dropped_bytes);
    carry_count(carrier, "dropped_flows", &saved->totals.dropped_flows);
}

struct saved_sink mirror_sink_save(const struct mirror_sink *sink)
{
    const struct output *output = &sink->output;
    const struct destination *destination = &output->destination;
    // A stream is opened again in the usual way. A FIFO whose reader has left holds only waste.
    bool keeps_fd = destination->kind->splice && !destination->is_stale;
    return (struct saved_sink){
        .conf = sink->conf,
        .fd = keeps_fd ? destination->fd : -1,
        .watch_fd = keeps_fd ? destination->watch_fd : -1,
        .is_attached = output->is_attached && !destination->is_stale,
        .is_blank = output->is_blank,
        .size = destination->size,
        .seed = sink->seed,
        .epoch = output->epoch,
        .unwritten = {output->unwritten.data, destination->is_stale ? 0 : output->unwritten.length},
        .unwritten_payload = output->unwritten_payload,
        .totals = mirror_sink_totals(sink),
    };
}

static void carry_stream(struct carrier *carrier, struct mirror_flow *flow, enum side sender)
{
    struct capture_flow *shown = &flow->shown;
    carrier->group = side_word(sender);
    carry_count(carrier, "limit", &flow->limits[sender]);
    carry_count(carrier, "selected", &flow->selected[sender]);
    carry_count(carrier, "relayed", &flow->relayed[sender]);
    carry_count(carrier, "shown", &shown->offsets[sender]);
    flow->is_finished[sender] = carry_flag(carrier, "finished", flow->is_finished[sender]);
    shown->is_finished[sender] = carry_flag(carrier, "finish_shown", shown->is_finished[sender]);
    shown->is_taken[sender] = carry_flag(carrier, "taken", shown->is_taken[sender]);
    carry_unsigned(carrier, "sequence", &shown->sequence[sender]);
    carry_unsigned(carrier, "acknowledged", &shown->acknowledged[sender]);
    carrier->group = NULL;
}

void mirror_flow_carry(struct carrier *carrier, struct mirror_flow *flow)
{
    struct mirror_flow scratch = {0};
    flow = flow ? flow : &scratch;
    carry_count(carrier, "epoch", &flow->epoch);
    carry_count(carrier, "first", &flow->shown.first);
    flow->shown.server_port =
        (uint16_t)carry_number(carrier, "port", flow->shown.server_port, UINT16_MAX);
    carry_stream(carrier, flow, SIDE_CLIENT);
    carry_stream(carrier, flow, SIDE_SERVER);
}
