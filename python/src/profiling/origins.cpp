#include "profiling/origins.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <pybind11/pybind11.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

namespace torch_tenon {
namespace {

namespace py = pybind11;

std::string_view lasting(const std::string& text) {
  static std::mutex mutex;
  static auto& all = *new std::unordered_set<std::string>;
  const std::scoped_lock lock(mutex);
  return *all.insert(text).first;
}

std::string joined(std::string_view outer, std::string_view inner) {
  return c10::str(outer, outer.empty() || inner.empty() ? "" : "\n", inner);
}

struct Site {
  std::string_view forward, backward;
};

// A file's name may be any bytes.
std::string text_of(const py::handle& value) {
  return py::str(value).attr("encode")("utf-8", "replace").cast<std::string>();
}

// All of it is under the GIL.
class Frames {
 public:
  explicit Frames(std::vector<std::string> library_folders)
      : library_folders_(std::move(library_folders)) {
    const py::module_ torch = py::module_::import("torch");
    const py::object optimizer = torch.attr("optim").attr("Optimizer");
    for (const py::object& owner : {py::object(torch.attr("nn").attr("Module").attr("_call_impl")),
                                    py::object(optimizer.attr("profile_hook_step")(py::none()))}) {
      const bool is_module = codes_.empty();
      code_of(owner.attr("__code__")).kind = is_module ? Code::module_call : Code::optimizer_step;
    }
  }

  Site site() {
    const Code* code = nullptr;
    int line = 0;
    std::string_view path;
    for (Frame frame = innermost(); frame && (path.empty() || code == nullptr);
         frame = frame.outer()) {
      const Code& each = code_of(frame.code());
      if (each.kind == Code::users && code == nullptr) {
        code = &each;
        line = PyFrame_GetLineNumber(frame.get());
      } else if (each.kind >= Code::module_call && path.empty()) {
        path = path_of(frame, each);
      }
    }
    Site& site = sites_[{path.data(), code, line}];
    if (site.backward.empty()) {
      site.forward = lasting(joined(path, code != nullptr ? c10::str(code->file, ":", line) : ""));
      site.backward = lasting(joined("backward", site.forward));
    }
    return site;
  }

 private:
  struct Code {
    enum Kind : std::uint8_t { library, users, module_call, optimizer_step } kind = library;
    py::object kept;
    std::string file;
  };

  struct Frame : py::object {
    explicit Frame(PyFrameObject* owned)
        : py::object(reinterpret_cast<PyObject*>(owned), stolen_t{}) {}
    PyFrameObject* get() const { return reinterpret_cast<PyFrameObject*>(ptr()); }
    Frame outer() const { return Frame(PyFrame_GetBack(get())); }
    py::object code() const {
      return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(get())));
    }
    // Before Python 3.13 this keeps the frame's variables until it returns.
    py::object self() const { return attr("f_locals").attr("get")("self"); }
  };

  struct Known {
    py::weakref alive;
    std::string_view path;
  };

  static Frame innermost() { return Frame(PyThreadState_GetFrame(PyThreadState_Get())); }

  Code& code_of(const py::object& code) {
    const auto [found, is_new] = codes_.try_emplace(code.ptr());
    if (!is_new) return found->second;
    const std::string file = text_of(code.attr("co_filename"));
    const bool is_library = (file.starts_with('<') && file != "<string>" && file != "<stdin>") ||
                            std::ranges::any_of(library_folders_, [&](const std::string& folder) {
                              return file.starts_with(folder);
                            });
    return found->second = {is_library ? Code::library : Code::users, code,
                            file.substr(file.rfind('/') + 1)};
  }

  // The outermost module is named by its class, and those in it by their attributes.
  std::string_view path_of(const Frame& frame, const Code& code) {
    const py::object self = frame.self();
    if (self.is_none()) return {};
    if (const std::string_view path = known_path(self); !path.empty()) return path;
    const std::string type = text_of(py::type::of(self).attr("__name__"));
    if (code.kind == Code::optimizer_step) return remember(self, type + ".step");
    Frame outer = frame.outer();
    while (outer && code_of(outer.code()).kind != Code::module_call) outer = outer.outer();
    const std::string_view around = outer ? path_of(outer, code) : "";
    if (const std::string_view path = known_path(self); !path.empty()) return path;
    const std::string_view own = remember(self, joined(around, type));
    name_parts(self, own);
    return own;
  }

  // It calls none of the modules' methods, which a program may have replaced.
  void name_parts(const py::object& module, std::string_view path) {
    std::vector<std::pair<py::object, std::string_view>> open{{module, path}};
    std::unordered_set<PyObject*> seen{module.ptr()};
    for (std::size_t i = 0; i < open.size(); ++i) {
      const auto [outer, around] = open[i];
      const py::object parts = outer.attr("__dict__").attr("get")("_modules");
      if (!py::isinstance<py::dict>(parts)) continue;
      for (const auto [key, part] : parts.cast<py::dict>()) {
        if (part.is_none() || !seen.insert(part.ptr()).second) continue;
        // A number stays with its list, as in "layers.3".
        const std::string name = text_of(key);
        const bool is_number = name.find_first_not_of("0123456789") == std::string::npos;
        const auto held = py::reinterpret_borrow<py::object>(part);
        open.emplace_back(held, remember(held, c10::str(around, is_number ? "." : "\n", name)));
      }
    }
  }

  std::string_view known_path(const py::object& owner) const {
    const auto known = paths_.find(owner.ptr());
    return known != paths_.end() && known->second.alive().is(owner) ? known->second.path : "";
  }

  std::string_view remember(const py::object& owner, const std::string& path) {
    return (paths_[owner.ptr()] = {py::weakref(owner), lasting(path)}).path;
  }

  std::vector<std::string> library_folders_;
  std::unordered_map<PyObject*, Code> codes_;
  std::unordered_map<PyObject*, Known> paths_;
  std::map<std::tuple<const char*, const Code*, int>, Site> sites_;
};

// The sites of the latest autograd nodes, which take their numbers just before their kernels run.
class NodeSites {
 public:
  void add(std::string_view site) {
    const std::uint64_t next = at::sequence_number::peek();
    thread_local std::uint64_t named = 0;
    const std::scoped_lock lock(mutex_);
    // The views since the last kernel had none of their own.
    for (named = std::max(named, next - std::min<std::uint64_t>(next, 16)); named < next; ++named) {
      const Key key{at::RecordFunction::currentThreadId(), named};
      slot(key) = {key, site};
    }
  }

  std::string_view of(const torch::autograd::Node& node) {
    const Key key{node.thread_id(), node.sequence_nr()};
    const std::scoped_lock lock(mutex_);
    return slot(key).first == key ? slot(key).second : "backward";
  }

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  std::pair<Key, std::string_view>& slot(const Key& key) {
    slots_.resize(1 << 16);
    return slots_[(key.second + key.first * 4099) % slots_.size()];
  }

  std::mutex mutex_;
  std::vector<std::pair<Key, std::string_view>> slots_;
};

Frames* frames = nullptr;

}  // namespace

void prepare_origins(std::vector<std::string> library_folders) {
  frames = new Frames(std::move(library_folders));
}

std::string_view current_origin() {
  static auto& node_sites = *new NodeSites;
  if (const auto node = torch::autograd::get_current_node()) return node_sites.of(*node);
  if (frames == nullptr || Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) {
    return {};
  }
  const Site site = [] {
    const py::gil_scoped_acquire gil;
    const py::error_scope pending;
    return frames->site();
  }();
  node_sites.add(site.backward);
  return site.forward;
}

void set_node_origin(std::string_view lines) { node_origin = lasting(std::string(lines)); }

}  // namespace torch_tenon
