// The status page's port: who may see the page, and its files.
#pragma once

#include "daemon/http/site.h"

extern const struct http_site page_site;
