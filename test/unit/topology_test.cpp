// How the way from a drive to the GPU is described.

#include "engine/transport/topology.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include "engine/transport/transport.h"

namespace millrace::test {
namespace {

TEST(Topology, NamesWhatLiesBetweenADriveAndTheGpu) {
  const std::string bridge = "/sys/devices/pci0000:00/";
  const std::string upstream = bridge + "0000:00:01.0/0000:01:00.0/";
  const std::string gpu = upstream + "0000:02:00.0/0000:03:00.0";
  const auto from = [&](const std::string& drive) { return engine::describe_distance(drive + "/nvme/nvme0", gpu); };
  EXPECT_EQ(from(upstream + "0000:02:01.0/0000:04:00.0"), "4 PCIe hops from the GPU, through a switch");
  EXPECT_EQ(from(bridge + "0000:00:02.0/0000:05:00.0"), "6 PCIe hops from the GPU, through a host bridge");
  EXPECT_EQ(from("/sys/devices/pci0000:80/0000:80:01.0/0000:81:00.0"), "8 PCIe hops from the GPU, across host bridges");
  EXPECT_EQ(from("/sys/devices/virtual/nvme-fabrics/ctl"), "");
}

TEST(Segment, AFileThatCannotBeMappedIsNotCached) {
  engine::Segment segment(engine::Descriptor(open("/dev/null", O_RDONLY)), engine::Descriptor());
  EXPECT_FALSE(segment.seems_cached(0, 1 << 20));
}

}  // namespace
}  // namespace millrace::test
