// The `status-page` directive.
#include <string.h>

#include "conf/directives/directives.h"

// clang-format off

static const struct field fields[] = {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the value is the pointer
    {"address", FIELD_WORD, VALUE_AT(struct status_page_conf, address),
        .type = &metrics_address_type},
    {"password", FIELD_OPTION, VALUE_AT(struct status_page_conf, password), .type = &bytes_type,
        .is_secret = true},
    {0},
};

// clang-format on

// What localhost resolves to is checked when it is bound.
static bool is_local_only(const struct address_spec *spec)
{
    if (spec->kind == ADDRESS_NAME)
        return strcasecmp(spec->host, "localhost") == 0;
    return spec->kind != ADDRESS_WILDCARD && address_is_local_only(&spec->address);
}

static void finish(struct loader *loader, void *item)
{
    const struct status_page_conf *page = item;
    if (!item_is_valid(page) || !page->address || item_note(page, NULL))
        return;
    if (item_given(page, "password") && !page->password.length)
        loader_error(loader, page->location, "the status page's password is empty");
    else if (!page->password.length && !is_local_only(page->address))
        loader_error(loader, page->location,
                     "other machines could read this status page; add password=, or use a "
                     "loopback address or a unix socket");
}

const struct shape status_page_shape = {.fields = fields, .finish = finish};
