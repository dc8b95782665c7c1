// From an ADDR to bind, as it was written, to the addresses that it stands for.
#pragma once

#include "spliced/proxy/listen/inherited.h"
#include "spliced/proxy/listen/socket_access.h"

struct binding {
    enum transport transport;
    struct address address;
    const struct inherited_socket *inherited; // or NULL
    bool is_optional;                         // may be missing from this machine, as IPv6 may
    struct socket_access access;              // of a unix socket's file
    size_t listener;                          // its index in the conf
    struct listen_socket *listen_socket;      // NULL until bound, or if it is missing
};

struct bindings {
    struct binding *items;
    size_t count;
};

// May block on DNS. The caller frees `items`.
int bindings_add(struct bindings *bindings, const struct address_spec *spec,
                 const struct inherited *inherited, struct failure *failure);

// Whether a failure to bind can be passed over.
bool binding_may_lack(const struct binding *binding, int error);
