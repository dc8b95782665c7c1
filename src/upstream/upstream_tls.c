#include "spliced/upstream/upstream_tls.h"

#include <sys/stat.h>

#include "spliced/tls/login_crypto.h"
#include "spliced/wire/hello.h"

static bool may_use_tls(const struct upstream_conf *conf, const struct check_conf *check)
{
    return check->kind != CHECK_EXEC &&
           (check->has_tls ? check->tls != CHECK_TLS_OFF : conf->tls != NULL);
}

static struct tls_settings traffic_settings(const struct upstream_conf *conf)
{
    const struct upstream_tls_conf *tls = conf->tls;
    if (!tls)
        return (struct tls_settings){0};
    return (struct tls_settings){.certificate = tls->certificate,
                                 .key = tls->key,
                                 .authorities = tls->authorities,
                                 .verifies = tls->verifies,
                                 .allows_bare_fin = tls->close_notify == CLOSE_NOTIFY_OPTIONAL,
                                 .alpn_list = tls->alpn_list,
                                 .block_name = conf->name};
}

// A check must not negotiate an ALPN protocol that it cannot speak, or offer one on another port.
static struct bytes protocols_for(const struct check_conf *check, struct bytes for_traffic)
{
    static const char http[] = "\x08http/1.1";
    if (check->port)
        return (struct bytes){0};
    if (check->kind != CHECK_HTTP)
        return for_traffic;
    bool has_http = alpn_list_has(for_traffic, (struct bytes){http + 1, strlen(http + 1)});
    return (struct bytes){http, has_http ? strlen(http) : 0};
}

static int load(const struct tls_settings *settings, struct conf_location location,
                struct tls_loader *loader, struct tls_client **client, struct failure *failure)
{
    tls_loader_move_to(loader, location.file, location.line, location.column);
    int result = tls_client_new(settings, loader, client, failure);
    return result < 0 ? conf_location_failure(location, result, failure) : 0;
}

static uint64_t hash_file(const char *path, uint64_t hash)
{
    struct stat file;
    if (!path || stat(path, &file) < 0)
        return hash;
    int64_t facts[] = {(int64_t)file.st_ino, file.st_size, file.st_mtim.tv_sec,
                       file.st_mtim.tv_nsec};
    return hash_bytes(facts, sizeof(facts), hash);
}

static uint64_t hash_files(const struct upstream_conf *conf)
{
    struct tls_settings settings = traffic_settings(conf);
    uint64_t hash = hash_file(settings.authorities, hash_file(settings.certificate, 0));
    for (size_t i = 0; i < conf->check_count; i++)
        hash = hash_file(conf->checks[i].authorities, hash);
    return hash;
}

static int prepare_logins(const struct upstream_conf *conf, struct failure *failure)
{
    for (size_t i = 0; i < conf->check_count; i++) {
        const struct check_conf *check = &conf->checks[i];
        // Redis takes the password as it is.
        bool hashes_password = check->password && check->kind != CHECK_REDIS;
        int result = hashes_password ? login_crypto_prepare(failure) : 0;
        if (result < 0)
            return conf_location_failure(check->location, result, failure);
    }
    return 0;
}

int upstream_tls_load(const struct upstream_conf *conf, struct tls_loader *loader,
                      struct upstream_tls **tls, struct failure *failure)
{
    int result = prepare_logins(conf, failure);
    if (result < 0)
        return result;
    bool is_needed = conf->tls != NULL;
    for (size_t i = 0; i < conf->check_count; i++)
        is_needed |= may_use_tls(conf, &conf->checks[i]);
    if (!is_needed)
        return 0;
    struct upstream_tls *made = *tls =
        calloc(1, sizeof(*made) + conf->check_count * sizeof(void *));
    if (!made)
        return failure_out_of_memory(failure);
    made->check_count = conf->check_count;
    made->files_hash = conf->check_count ? hash_files(conf) : 0;
    struct tls_settings settings = traffic_settings(conf);
    result = conf->tls ? load(&settings, conf->tls->location, loader, &made->traffic, failure) : 0;
    for (size_t i = 0; i < conf->check_count && result == 0; i++) {
        const struct check_conf *check = &conf->checks[i];
        struct tls_settings own = settings;
        own.authorities = check->authorities ? check->authorities : settings.authorities;
        own.verifies = check->has_tls ? check->tls == CHECK_TLS_ON : settings.verifies;
        own.alpn_list = protocols_for(check, settings.alpn_list);
        own.block_name = NULL;
        if (may_use_tls(conf, check))
            result = load(&own, check->location, loader, &made->checks[i], failure);
    }
    return result;
}

void upstream_tls_free(struct upstream_tls *tls)
{
    if (!tls)
        return;
    tls_client_drop(tls->traffic);
    for (size_t i = 0; i < tls->check_count; i++)
        tls_client_drop(tls->checks[i]);
    free(tls);
}
