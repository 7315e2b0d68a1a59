file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(pg_millrace MODULE ${sources})
millrace_part(pg_millrace protocol extension)
set_target_properties(pg_millrace PROPERTIES PREFIX "")
target_include_directories(pg_millrace SYSTEM PRIVATE ${PG_includedir-server} ${PG_includedir})
target_compile_options(pg_millrace PRIVATE -fno-exceptions -fno-rtti -fwrapv -fno-semantic-interposition)
target_precompile_headers(pg_millrace PRIVATE pg/compat.h)
target_link_options(pg_millrace PRIVATE -Wl,-Bsymbolic)

# conda-forge's PostgreSQL 18 was configured with an <xlocale.h>, which glibc has since merged into <locale.h>.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/pg_millrace/xlocale.h CONTENT "#include <locale.h>\n")

install(TARGETS pg_millrace DESTINATION ${PG_pkglibdir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/sql/ DESTINATION ${PG_sharedir}/extension)
