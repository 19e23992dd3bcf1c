// The formats in which a KV cache may be. decoding.h says how to include this file.

#include "backend/blocks/decoding.h"
#include "backend/blocks/q4_0.h"
#include "backend/blocks/q8_0.h"
