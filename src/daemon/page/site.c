#include "daemon/page/site.h"

#include <arpa/inet.h>

#include "daemon/daemon.h"

static const unsigned char html[] = {
#include "daemon/index.html.h"
};
static const unsigned char css[] = {
#include "daemon/page.css.h"
};
static const unsigned char script[] = {
#include "daemon/page.js.h"
};

static const struct asset {
    const char *path, *type;
    struct bytes body;
} assets[] = {
    {"/", "text/html; charset=utf-8", {(const char *)html, sizeof(html)}},
    {"/index.html", "text/html; charset=utf-8", {(const char *)html, sizeof(html)}},
    {"/page.css", "text/css; charset=utf-8", {(const char *)css, sizeof(css)}},
    {"/page.js", "text/javascript; charset=utf-8", {(const char *)script, sizeof(script)}},
};

// The time depends only on the length of what the client gave.
static bool is_password(const char *given, struct bytes password)
{
    size_t length = strlen(given);
    volatile size_t difference = length ^ password.length;
    for (size_t i = 0; i < length; i++)
        difference |= (uint8_t)(given[i] ^ password.data[i % password.length]);
    return difference == 0;
}

// Any web site can point its own name at 127.0.0.1, and then read the page through the operator's
// browser. The port does not matter, since a tunnel may change it.
static bool is_local_host(const char *host)
{
    bool is_v6 = host[0] == '[';
    size_t length = strcspn(host + is_v6, is_v6 ? "]" : ":");
    const char *port = host + is_v6 + length;
    char name[INET6_ADDRSTRLEN] = "";
    if (length >= sizeof(name) || (is_v6 && *port++ != ']'))
        return false;
    if (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]))
        return false;
    memcpy(name, host + is_v6, length);
    struct in6_addr v6;
    uint8_t v4[4];
    if (is_v6)
        return inet_pton(AF_INET6, name, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
    return strcasecmp(name, "localhost") == 0 ||
           (inet_pton(AF_INET, name, v4) == 1 && v4[0] == IN_LOOPBACKNET);
}

static struct http_reply answer(struct http_service *service, const struct http_request *request)
{
    const struct status_page_conf *conf = conf_status_page(service->conf);
    if (!conf)
        return http_text_reply(404, "a reload has removed the status page\n");
    if (conf->password.length &&
        !(request->password && is_password(request->password, conf->password)))
        return http_text_reply(401, "give the status page's password, with any user name\n");
    if (!conf->password.length && request->host && !is_local_host(request->host))
        return http_text_reply(403, "without password=, the status page answers only if the Host "
                                    "header is localhost or a loopback address\n");
    if (strcmp(request->path, "/status.json") == 0)
        return (struct http_reply){.status = 200, .type = "application/json", .is_report = true};
    for (size_t i = 0; i < ARRAY_LENGTH(assets); i++)
        if (strcmp(request->path, assets[i].path) == 0)
            return (struct http_reply){
                .status = 200, .type = assets[i].type, .body = assets[i].body};
    return http_text_reply(404, "the status page is at /\n");
}

const struct http_site page_site = {.answer = answer, .write_report = page_write_report};
