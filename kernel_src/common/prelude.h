// What every template sees without asking: the platform, the numeric types and vectors.
#pragma once

#include "arch/platform.h"
#include "common/numeric.h"
#include "common/vector.h"
