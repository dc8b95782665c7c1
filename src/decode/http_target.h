// Writes an HTTP request's text and shape, and hides the credentials in its target.
#pragma once

#include "spliced/decode/request.h"

void http_describe(struct app_request *request, struct bytes method, struct bytes target);
