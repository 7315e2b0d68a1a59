# The test program, which "run" builds.
OUT ?= ../../build/guest/tests
CXXFLAGS := -std=c++20 -O1 -Wall -Wextra -Werror -pthread -I../../kmod -Ibar
objects := $(patsubst module/%.cpp,$(OUT)/%.o,$(wildcard module/*.cpp))

$(OUT)/module_tests: $(objects)
	$(CXX) $(CXXFLAGS) -o $@ $^ -lgtest_main -lgtest

$(OUT)/%.o: module/%.cpp module/support.h ../../kmod/millrace_uapi.h bar/millrace_bar.h Makefile
	mkdir -p $(OUT)
	$(CXX) $(CXXFLAGS) -c -o $@ $<
