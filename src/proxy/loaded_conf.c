#include "spliced/proxy/loaded_conf.h"

#include "proxy/client_cert_bypass_check.h"
#include "spliced/tls/quic.h"
#include "spliced/wire/postgres_opening.h"

static int report_failure(int error, const struct failure *failure, struct text *report)
{
    text_printf(report, "%s\n", failure->message);
    return error;
}

// This and load_all go on after an error, so that the report lists every error.
static int load_listener(const struct listen_conf *conf, struct tls_loader *loader,
                         struct tls_server **server, struct text *report)
{
    struct failure failure;
    if (conf->certificate_count && !(*server = tls_server_new()))
        return report_failure(failure_out_of_memory(&failure), &failure, report);
    int error = 0;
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
        if (conf->starttls && !line->alpn_list.length)
            settings.alpn_list = POSTGRES_ALPN_LIST;
        tls_loader_move_to(loader, line->location.file, line->location.line, line->location.column);
        int result = tls_server_add(*server, &settings, loader, &failure);
        if (result < 0) {
            conf_location_failure(line->location, result, &failure);
            error = report_failure(result, &failure, report);
        } else if (tls_server_lost_name(*server)) {
            text_printf(report,
                        "%s:%u:%u: warning: this line is not used for %s: an earlier "
                        "certificate has that name\n",
                        line->location.file, line->location.line, line->location.column,
                        tls_server_lost_name(*server));
        }
    }
    if (error == 0 && client_cert_bypass_check(conf, *server, report) < 0)
        return report_failure(failure_out_of_memory(&failure), &failure, report);
    return error;
}

// The line that makes the listener read the hellos of QUIC clients, or NULL.
static const struct conf_location *line_that_needs_quic(const struct listen_conf *conf)
{
    if (!(conf->bind_kinds & BINDS_UDP) || conf->datagrams.mode != DATAGRAMS_SESSION)
        return NULL;
    for (size_t i = 0; i < conf->route_count; i++) {
        const struct route_conf *route = &conf->routes[i];
        if (route_takes_udp(route, DATAGRAMS_SESSION) && !route_takes_udp(route, DATAGRAMS_REQUEST))
            return &route->location;
    }
    for (size_t i = 0; i < listen_real_target_count(conf); i++)
        if (listen_target_takes_udp(conf, i) && target_hashes_names(listen_target(conf, i)))
            return &conf->location;
    return NULL;
}

static int load_quic(const struct listen_conf *conf, struct text *report)
{
    const struct conf_location *line = line_that_needs_quic(conf);
    struct failure failure;
    int error = line ? quic_prepare(&failure) : 0;
    if (error == 0)
        return 0;
    failure_prefix(&failure, error, "cannot read the names that QUIC clients ask for");
    return report_failure(conf_location_failure(*line, error, &failure), &failure, report);
}

static int load_all(struct loaded_conf *loaded_conf, struct text *report)
{
    const struct conf *conf = loaded_conf->conf;
    struct tls_loader loader = {.report = report, .certificates = &loaded_conf->certificates};
    struct failure failure;
    int error = 0;
    for (size_t i = 0; i < conf->listener_count; i++) {
        int result =
            load_listener(&conf->listeners[i], &loader, &loaded_conf->listeners[i], report);
        if (result == 0)
            result = load_quic(&conf->listeners[i], report);
        if (result < 0)
            error = result;
    }
    for (size_t i = 0; i < conf->upstream_count; i++) {
        int result =
            upstream_tls_load(&conf->upstreams[i], &loader, &loaded_conf->upstreams[i], &failure);
        if (result < 0)
            error = report_failure(result, &failure, report);
    }
    tls_loader_free(&loader);
    return error;
}

struct loaded_conf *loaded_conf_load(const struct conf *conf, struct text *report)
{
    struct loaded_conf *loaded_conf = calloc(
        1, sizeof(*loaded_conf) + (conf->listener_count + conf->upstream_count) * sizeof(void *));
    if (!loaded_conf) {
        text_add(report, "out of memory\n");
        return NULL;
    }
    loaded_conf->references = 1;
    loaded_conf->conf = conf_hold(conf);
    loaded_conf->listeners = (struct tls_server **)(void *)(loaded_conf + 1);
    loaded_conf->upstreams =
        (struct upstream_tls **)(void *)(loaded_conf->listeners + conf->listener_count);
    if (load_all(loaded_conf, report) == 0)
        return loaded_conf;
    loaded_conf_drop(loaded_conf);
    return NULL;
}

bool loaded_conf_has_tls(const struct loaded_conf *loaded_conf)
{
    bool has_tls = false;
    for (size_t i = 0; i < loaded_conf->conf->listener_count; i++)
        has_tls |= loaded_conf->listeners[i] != NULL;
    for (size_t i = 0; i < loaded_conf->conf->upstream_count; i++)
        has_tls |= loaded_conf->conf->upstreams[i].tls != NULL;
    return has_tls;
}

struct loaded_conf *loaded_conf_hold(struct loaded_conf *loaded_conf)
{
    loaded_conf->references++;
    return loaded_conf;
}

void loaded_conf_drop(struct loaded_conf *loaded_conf)
{
    if (!loaded_conf || --loaded_conf->references > 0)
        return;
    for (size_t i = 0; i < loaded_conf->conf->listener_count; i++)
        tls_server_free(loaded_conf->listeners[i]);
    for (size_t i = 0; i < loaded_conf->conf->upstream_count; i++)
        upstream_tls_free(loaded_conf->upstreams[i]);
    tls_certificates_free(&loaded_conf->certificates);
    conf_release(loaded_conf->conf);
    free(loaded_conf);
}
