#include "spliced/mirror/saved.h"

#include "mirror/sink.h"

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

void saved_sink_codec(struct state_codec *codec, struct saved_sink *saved)
{
    struct sink_conf *conf = &saved->conf;
    codec_name(codec, "path", &conf->path);
    conf->kind = (enum mirror_kind)codec_word(codec, "kind", conf->kind, kind_word,
                                              MIRROR_STDOUT + 1, MIRROR_SHADOW);
    if (conf->kind == MIRROR_SHADOW)
        codec_refuse(codec, "kind");
    unsigned format =
        codec_word(codec, "format", conf->format, format_word, MIRROR_RAW + 1, MIRROR_RAW + 1);
    if (format > MIRROR_RAW)
        codec_refuse(codec, "format");
    else
        conf->format = (enum mirror_format)format;
    codec_count(codec, "buffer", &conf->buffer);
    codec_count(codec, "max_size", &conf->max_size);
    codec_unsigned(codec, "keep", &conf->keep);
    codec_descriptor(codec, "fd", &saved->fd);
    codec_descriptor(codec, "watch_fd", &saved->watch_fd);
    saved->is_attached = codec_flag(codec, "attached", saved->is_attached);
    saved->is_blank = codec_flag(codec, "blank", saved->is_blank);
    codec_count(codec, "size", &saved->size);
    codec_count(codec, "seed", &saved->seed);
    codec_count(codec, "epoch", &saved->epoch);
    codec_bytes(codec, "unwritten", &saved->unwritten);
    codec_count(codec, "unwritten_payload", &saved->unwritten_payload);
    codec_count(codec, "bytes", &saved->totals.bytes);
    codec_count(codec, "dropped_bytes", &saved->totals.dropped_bytes);
    codec_count(codec, "dropped_flows", &saved->totals.dropped_flows);
}

struct saved_sink mirror_sink_save(const struct mirror_sink *sink)
{
    const struct output *output = &sink->output;
    const struct destination *destination = &output->destination;
    // A stream is opened again in the usual way. A FIFO whose reader has left is not worth keeping.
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

static void codec_stream(struct state_codec *codec, struct mirror_flow *flow, enum side sender)
{
    struct capture_flow *shown = &flow->shown;
    codec->group = side_word(sender);
    codec_count(codec, "limit", &flow->limits[sender]);
    codec_count(codec, "selected", &flow->selected[sender]);
    codec_count(codec, "relayed", &flow->relayed[sender]);
    codec_count(codec, "shown", &shown->offsets[sender]);
    codec_count(codec, "selected_datagrams", &flow->selected_datagrams[sender]);
    codec_count(codec, "shown_datagrams", &shown->datagrams[sender]);
    flow->is_finished[sender] = codec_flag(codec, "finished", flow->is_finished[sender]);
    shown->is_finished[sender] = codec_flag(codec, "finish_shown", shown->is_finished[sender]);
    shown->is_taken[sender] = codec_flag(codec, "taken", shown->is_taken[sender]);
    codec_unsigned(codec, "sequence", &shown->sequence[sender]);
    codec_unsigned(codec, "acknowledged", &shown->acknowledged[sender]);
    codec->group = NULL;
}

void mirror_flow_codec(struct state_codec *codec, struct mirror_flow *flow)
{
    struct mirror_flow scratch = {0};
    flow = flow ? flow : &scratch;
    codec_count(codec, "epoch", &flow->epoch);
    codec_count(codec, "first", &flow->shown.first);
    flow->shown.server_port =
        (uint16_t)codec_number(codec, "port", flow->shown.server_port, UINT16_MAX);
    codec_stream(codec, flow, SIDE_CLIENT);
    codec_stream(codec, flow, SIDE_SERVER);
}
