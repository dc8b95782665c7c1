#include "upstream/dns/domains.h"

#include <errno.h>
#include <stdio.h>

#define BLANKS " \t\r\n"

static void set_list(struct dns_domains *domains, const char *list)
{
    if (!list)
        return;
    text_clear(&domains->list);
    text_add(&domains->list, list);
}

static void set_options(struct dns_domains *domains, const char *options)
{
    while (options && (options = strstr(options, "ndots:"))) {
        options += strlen("ndots:");
        domains->ndots = strtoul(options, NULL, 10);
    }
}

static int read_file(struct dns_domains *domains)
{
    FILE *file = fopen(RESOLV_CONF, "re");
    if (!file)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -errno : 0;
    AUTO_FREE char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0;) {
        line[strcspn(line, "#;")] = '\0';
        char *rest = line + strspn(line, BLANKS);
        const char *keyword = strsep(&rest, BLANKS);
        if (strcmp(keyword, "search") == 0 || strcmp(keyword, "domain") == 0)
            set_list(domains, rest);
        else if (strcmp(keyword, "options") == 0)
            set_options(domains, rest);
    }
    int result = feof(file) || errno != ENOMEM ? 0 : -ENOMEM;
    fclose(file);
    return result;
}

int dns_domains_load(struct dns_domains *domains)
{
    char host[256] = "";
    gethostname(host, sizeof(host) - 1);
    const char *dot = strchr(host, '.');
    set_list(domains, dot ? dot + 1 : "");
    domains->ndots = 1;
    int result = read_file(domains);
    set_list(domains, getenv("LOCALDOMAIN"));
    set_options(domains, getenv("RES_OPTIONS"));
    return domains->list.failed ? -ENOMEM : result;
}

void dns_domains_free(struct dns_domains *domains)
{
    text_free(&domains->list);
}

int dns_domains_complete(const struct dns_domains *domains, const char *name, unsigned position,
                         char *full, size_t size)
{
    unsigned long dots = 0;
    bool is_absolute = false;
    for (const char *at = name; *at; at++) {
        is_absolute = *at == '.';
        dots += is_absolute;
    }
    snprintf(full, size, "%s", name);
    if (is_absolute)
        return position == 0 ? 0 : -ENOENT;
    bool is_bare_first = dots >= domains->ndots;
    if (is_bare_first && position-- == 0)
        return 0;
    // Dots are skipped too, which omits the root domain: it would repeat the bare name.
    const char *domain = text_string(&domains->list);
    while (*(domain += strspn(domain, BLANKS "."))) {
        size_t length = strcspn(domain, BLANKS);
        if (position-- == 0) {
            snprintf(full, size, "%s.%.*s", name, (int)length, domain);
            return 0;
        }
        domain += length;
    }
    return !is_bare_first && position == 0 ? 0 : -ENOENT;
}
