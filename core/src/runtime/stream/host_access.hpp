// The host's use of memory that commands use too. Call these without a lock.
#pragma once

#include "runtime/bad_data/findings.hpp"
#include "runtime/memory/allocation.hpp"
#include "support/trace/hooks.hpp"
#include "tenon/stream.hpp"

namespace tenon::detail {

// Waits until the host may read, or write, the memory. Gives the bad data behind its values.
Findings wait_for_access(Allocation& memory, bool writing, hooks::WaitCause cause);

// For the program's own access to pinned memory: the same, and reading bad data throws.
void take_access(Allocation& memory, bool writing);

// Says that the host has filled the memory with values that came from these.
void note_bad_data(const Stream& stream, Allocation& memory, const Findings& findings);

// For memory that stands for a new tensor from now on.
void forget_bad_data(Allocation& memory);

// For values that the host has taken from the stream: throws for their findings that are new to
// it. If it has `waited` for the stream to get them, also for those of its other commands.
void raise_bad_data(const Stream& stream, Findings findings, bool waited);

// What the program has queued directly on an adopted stream has left no stamps. This waits for as
// much of that as comes before the stream's end.
void wait_for_adopted_work(const Stream& stream);

// The tick of the stream's newest command that writes the memory; 0 if there is none.
Tick last_write(const Stream& stream, const Allocation& memory);

}  // namespace tenon::detail
