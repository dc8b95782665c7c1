// The values that logs must hide, and the keys of TLS session tickets.
#include "spliced/base/secrets.h"
#include "spliced/tls/context.h"
#include "spliced/upgrade/records/records.h"

static void save_secret(const char *value, void *codec)
{
    codec_begin(codec, "secret");
    codec_name(codec, "value", &value);
    codec_end(codec);
}

void save_secrets(struct state_codec *codec)
{
    secrets_visit(save_secret, codec);
    codec_begin(codec, "tickets");
    tls_tickets_codec(codec);
    codec_end(codec);
}

int load_secret(struct restore *restore, struct state_codec *codec)
{
    const char *value = NULL;
    codec_name(codec, "value", &value);
    return restore->is_dry_run ? 0 : secrets_add(value);
}

int load_tickets(UNUSED struct restore *restore, struct state_codec *codec)
{
    tls_tickets_codec(codec);
    return 0;
}
