// Every row of the table of micro-kernels that this processor runs, and the driver's cutting for each.
#include "backends/cpu/gemm/product_driver.h"

#include <doctest/doctest.h>

#include "backends/cpu/gemm/quantized_weights.h"
#include "backends/micro_kernel_case.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::cpu {
namespace {

TEST_CASE("each micro-kernel gives the plain product, on whole and partial tiles") {
  for (const MicroKernel& kernel : micro_kernels(default_isa())) {
    const RegisterTile& tile = kernel.tile;
    for (const DotForm form : dot_forms(kernel)) {
      for (const MicroKernelCase::Sizes sizes : {MicroKernelCase::Sizes{1, 1, 1},
                                                 {1, 77, 5},
                                                 {tile.rows, 64, tile.panels},
                                                 {3 * tile.rows - 1, 43, tile.panels + 2},
                                                 {2, 130, 3},
                                                 {4, 96, 2},
                                                 {tile.rows + 9, 167, 3}}) {
        INFO(fmt::format("{} with {} in form {}: {} x {} x {} panels", kernel.name, weight_name(kernel),
                         static_cast<int>(form), sizes.rows, sizes.depth, sizes.panels));
        MicroKernelCase product(kernel, form, sizes);
        product.run();
        CHECK(product.results() == product.expected());
      }
    }
  }
}

TEST_CASE("each micro-kernel on quantized weights reads them as a file holds them") {
  const Node product{.op = find_op("QuantMatMul"), .attributes = find_op("QuantMatMul")->defaults};
  for (const MicroKernel& kernel : micro_kernels(default_isa())) {
    if (kernel.types.b == DType::kF32 || kernel.tile.half_product != nullptr || kernel.types.blocks) continue;
    INFO(kernel.name, " with ", dtype_name(kernel.types.b));
    CHECK(MicroKernelCase(kernel, DotForm::kWidened, {1, 1, 1}).weight_layout() ==
          quantized_panels(product, quantized::kB, kernel.types.b, 2).value().layout);
  }
}

TEST_CASE("each named set of features chooses the micro-kernels of that name, where there are any") {
  for (const Isa isa : supported_isas()) {
    const std::vector<MicroKernel> runnable = micro_kernels(isa);
    const auto check = [&](const std::string& family, const MicroKernel& chosen) {
      const std::string name = family + std::string(isa_name(isa));
      CHECK(has_features(isa, chosen.features));
      if (std::ranges::count(runnable, name, &MicroKernel::name) != 0) CHECK(chosen.name == name);
    };
    check("float_", float_micro_kernel(isa));
    check("int8_", int8_micro_kernel(isa));
    check("blockwise_", weight_only_micro_kernel(DType::kI8, DType::kI4, isa).value());
    check("gguf_", block_micro_kernel(BlockType::kQ4_K, isa));
    CHECK(!weight_only_micro_kernel(DType::kI8, DType::kF16, isa));
  }
}

// How often each row and panel of each item is in a region.
struct Coverage {
  Coverage(const ProductDriver& cut, const ProductSizes& whole)
      : driver(cut),
        sizes(whole),
        panels((whole.columns + 15) / 16),
        counts(whole.items * whole.rows * panels) {}

  void add(int64_t item, const Epilogue::Region& region) {
    const int64_t group_panels = panels / sizes.column_groups;
    fits &= region.rows > 0 && region.rows <= driver.block_rows() && region.panels > 0 &&
            region.panels <= driver.block_panels() &&
            region.first_panel % group_panels + region.panels <= group_panels;
    for (int64_t row = region.first_row; row < region.first_row + region.rows; ++row) {
      for (int64_t panel = 0; panel < region.panels; ++panel)
        ++counts.at((item * sizes.rows + row) * panels + region.first_panel + panel);
    }
  }

  const ProductDriver& driver;
  const ProductSizes& sizes;
  int64_t panels;
  std::vector<int> counts;
  bool fits = true;
};

TEST_CASE("the driver's regions cover a result once, whatever the tile and the threads") {
  for (MicroKernel kernel : {float_micro_kernel(default_isa()), int8_micro_kernel(default_isa()),
                             weight_only_micro_kernel(DType::kF32, DType::kI4, default_isa()).value()}) {
    for (const ProductSizes& sizes : {ProductSizes{},
                                      {1, 1, 4096, 1100},
                                      {3, 49, 600, 130},
                                      {1, 1001, 900, 17},
                                      {2, 145, 2000, 480, 3},
                                      {1, 500, 3, 200}}) {
      for (const std::pair<int, int>& threads_and_panels :
           {std::pair{1, 1}, {2, 1}, {7, 1}, {1, 4}, {3, 4}, {64, 4}}) {
        const int threads = threads_and_panels.first;
        INFO(fmt::format("{}: {} x {} x {} on {} threads", kernel.name, sizes.rows, sizes.depth,
                         sizes.columns, threads));
        kernel.tile.panels = threads_and_panels.second;
        const ProductDriver driver(kernel, sizes, threads);
        Coverage coverage(driver, sizes);
        driver.run({},
                   [&](const Epilogue::Region& region, std::byte*) { coverage.add(region.item, region); });
        CHECK(coverage.fits);
        CHECK(coverage.counts == std::vector(coverage.counts.size(), 1));
        CHECK(driver.block_depth(sizes.rows) == ProductDriver(kernel, sizes, 1).block_depth(sizes.rows));
      }
    }
  }
}

TEST_CASE("each pass of a repeated product covers it once, and starts where the last one ended") {
  for (ProductSizes sizes : {ProductSizes{}, {1, 1, 200, 800}, {1, 3, 512, 2048}, {1, 250, 70, 210}}) {
    sizes.is_repeated = true;
    for (const int threads : {1, 2, 7, 64}) {
      INFO(fmt::format("{} x {} x {} on {} threads", sizes.rows, sizes.depth, sizes.columns, threads));
      const ProductDriver driver(float_micro_kernel(default_isa()), sizes, threads);
      Shape panels[2];
      for (const int pass : {0, 1}) {
        Coverage coverage(driver, sizes);
        driver.run_repeated(pass, {}, [&](const Epilogue::Region& region, std::byte*) {
          coverage.add(0, region);
          panels[pass].push_back(region.first_panel);
        });
        CHECK(coverage.fits);
        CHECK(coverage.counts == std::vector(coverage.counts.size(), 1));
      }
      if (threads == 1) CHECK(panels[1] == Shape(panels[0].rbegin(), panels[0].rend()));
    }
  }
}

TEST_CASE("the regions of a ragged product keep within their items") {
  const Shape ends{0, 1, 1, 450, 470};
  const ProductSizes sizes{.rows = 480, .depth = 300, .columns = 40, .is_ragged = true};
  for (const int threads : {1, 2, 16}) {
    const ProductDriver driver(float_micro_kernel(default_isa()), sizes, threads);
    Coverage coverage(driver, sizes);
    Shape room(ends.size());
    driver.run_ragged(ends, room, {}, [&](const Epilogue::Region& region, std::byte*) {
      CHECK(region.first_row >= (region.item == 0 ? 0 : ends[region.item - 1]));
      CHECK(region.first_row + region.rows <= ends[region.item]);
      coverage.add(0, region);
    });
    std::vector expected(ends.back() * coverage.panels, 1);
    expected.resize(coverage.counts.size());
    CHECK(coverage.fits);
    CHECK(coverage.counts == expected);
  }
}

}  // namespace
}  // namespace npurt::cpu
