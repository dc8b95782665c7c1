#include "spliced/proxy/keyring.h"

#include "spliced/proxy/side_doors.h"

static bool is_good(int result, const struct failure *failure, struct text *report)
{
    if (result < 0)
        text_printf(report, "%s\n", failure->message);
    return result == 0;
}

static bool load_listener(const struct listen_conf *conf, struct tls_loader *loader,
                          struct tls_server **server, struct text *report)
{
    struct failure failure;
    if (conf->certificate_count && !(*server = tls_server_new()))
        return is_good(failure_out_of_memory(&failure), &failure, report);
    bool is_whole = true;
    for (size_t i = 0; i < conf->certificate_count; i++) {
        const struct certificate_conf *line = &conf->certificates[i];
        struct tls_settings settings = {.certificate = line->certificate,
                                        .key = line->key,
                                        .authorities = line->client_authorities,
                                        .sends_tickets = line->sends_tickets,
                                        .allows_bare_fin =
                                            line->close_notify == CLOSE_NOTIFY_OPTIONAL,
                                        .alpn_list = line->alpn_list,
                                        .block_name = conf->name};
        tls_loader_move_to(loader, line->place.file, line->place.line, line->place.column);
        int result = tls_server_add(*server, &settings, loader, &failure);
        if (result < 0)
            conf_place_failure(line->place, result, &failure);
        else if (tls_server_lost_name(*server))
            text_printf(report,
                        "%s:%u:%u: warning: this line is not used for %s: an earlier "
                        "certificate has that name\n",
                        line->place.file, line->place.line, line->place.column,
                        tls_server_lost_name(*server));
        is_whole &= is_good(result, &failure, report);
    }
    if (is_whole && side_doors_report(conf, *server, report) < 0)
        return is_good(failure_out_of_memory(&failure), &failure, report);
    return is_whole;
}

static bool load_all(struct keyring *keyring, struct text *report)
{
    const struct conf *conf = keyring->conf;
    struct tls_loader loader = {.report = report, .certificates = &keyring->certificates};
    struct failure failure;
    bool is_whole = true;
    for (size_t i = 0; i < conf->listener_count; i++)
        is_whole &= load_listener(&conf->listeners[i], &loader, &keyring->listeners[i], report);
    for (size_t i = 0; i < conf->upstream_count; i++) {
        int result =
            upstream_tls_load(&conf->upstreams[i], &loader, &keyring->upstreams[i], &failure);
        is_whole &= is_good(result, &failure, report);
    }
    tls_loader_free(&loader);
    return is_whole;
}

struct keyring *keyring_load(const struct conf *conf, struct text *report)
{
    struct keyring *keyring = calloc(
        1, sizeof(*keyring) + (conf->listener_count + conf->upstream_count) * sizeof(void *));
    if (!keyring) {
        text_add(report, "out of memory\n");
        return NULL;
    }
    keyring->references = 1;
    keyring->conf = conf_hold(conf);
    keyring->listeners = (struct tls_server **)(void *)(keyring + 1);
    keyring->upstreams =
        (struct upstream_tls **)(void *)(keyring->listeners + conf->listener_count);
    if (load_all(keyring, report))
        return keyring;
    keyring_drop(keyring);
    return NULL;
}

bool keyring_has_tls(const struct keyring *keyring)
{
    bool has_tls = false;
    for (size_t i = 0; i < keyring->conf->listener_count; i++)
        has_tls |= keyring->listeners[i] != NULL;
    for (size_t i = 0; i < keyring->conf->upstream_count; i++)
        has_tls |= keyring->conf->upstreams[i].tls != NULL;
    return has_tls;
}

struct keyring *keyring_hold(struct keyring *keyring)
{
    keyring->references++;
    return keyring;
}

void keyring_drop(struct keyring *keyring)
{
    if (!keyring || --keyring->references > 0)
        return;
    for (size_t i = 0; i < keyring->conf->listener_count; i++)
        tls_server_free(keyring->listeners[i]);
    for (size_t i = 0; i < keyring->conf->upstream_count; i++)
        upstream_tls_free(keyring->upstreams[i]);
    tls_certificates_free(&keyring->certificates);
    conf_release(keyring->conf);
    free(keyring);
}
