// Every kernel as one CUDA module. For OpenCL, each .cl file is a program that follows the headers.

// clang-format off
#include "dialect.h"
#include "layout.h"
#include "common.h"
#include "philox.h"
#include "attention.h"
// clang-format on

#include "activation.cl"
#include "arithmetic.cl"
#include "attention.cl"
#include "attention_backward.cl"
#include "cast.cl"
#include "copy.cl"
#include "cross_entropy.cl"
#include "ctc.cl"
#include "matmul.cl"
#include "norm.cl"
#include "norm_backward.cl"
#include "optimizer.cl"
#include "random.cl"
#include "reduce.cl"
#include "rows.cl"
#include "sample.cl"
