// The fields that name a server in a LOG_EVENT.
#pragma once

#include "spliced/base/log.h"

#define SERVER_LOG_FIELDS(it)                                                                      \
    LOG_TEXT("upstream", (it)->upstream->entry.key), LOG_TEXT("server", (it)->name),               \
        LOG_TEXT("address", (it)->address_text)
