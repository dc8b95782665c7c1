// Resolves the address of a `bind` line to the socket addresses that it stands for.
#pragma once

#include "spliced/proxy/listen/inherited.h"
#include "spliced/proxy/listen/socket_access.h"

struct binding {
    enum transport transport;
    struct address address;
    const struct inherited_socket *inherited; // or NULL
    bool is_optional;                         // this machine may lack the address, as with IPv6
    bool is_in_range;
    struct socket_access access;         // of a unix socket's file
    size_t listener;                     // an index into the conf's listeners
    struct listen_socket *listen_socket; // NULL until bound, or if the address is missing
};

struct bindings {
    struct binding *items;
    size_t count;
};

// Adds a binding for each address and port. May block on DNS. The caller frees `items`.
int bindings_add(struct bindings *bindings, const struct address_spec *spec,
                 const struct inherited *inherited, struct failure *failure);

// Whether this failure to bind only means that an optional address is missing.
bool binding_may_lack(const struct binding *binding, int error);
