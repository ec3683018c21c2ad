// What the docs' snippets take for granted. They are compiled and not linked.
#pragma once

#include <algorithm>

#include "support/support.hpp"
#include "tenon/buckets.hpp"
#include "tenon/call.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/fused_head.hpp"
#include "tenon/graph.hpp"
#include "tenon/hal/kernels.h"
#include "tenon/hal/plugin.h"
#include "tenon/loader.hpp"
#include "tenon/native.hpp"
#include "tenon/runtime.hpp"
#include "tenon/subscription.hpp"
#include "tenon/transfer.hpp"
#include "train/model.hpp"

namespace docs {

using tenon::examples::Tape;

extern tenon::Device device;
extern tenon::Stream stream, compute;
extern tenon::Communicator ranks;
extern tenon::Tensor x, y, weight, bias, hidden, labels, gradient, loss_scale, my_rows, norm;
extern tenon::Loader loader;
extern tenon::LoaderOptions loader_options;
extern tenon::NamedTensors tensors, state;
extern tenon::examples::ByteModel model;
extern tenon::examples::AdamW optimizer;
extern std::string path;
extern std::int64_t step, position, rows, my_first_row, vocabulary, image_count, seed;
extern double loss;
extern tenon_device_info info;
extern tenon_signature signature;
extern void *context, *device_id, *queue, *buffer;

int read_image(std::int64_t index, std::span<float> pixels);
void train_step(const tenon::Stream&, const tenon::Tensor&, const tenon::Tensor&);
void run_some_steps(const tenon::Stream&);

}  // namespace docs
