/* The binary's bin/python. It takes python's arguments, but neither reads nor changes the environment, and imports
 * only from the folder that it was unpacked into. It is sys.executable, so the same holds when it starts itself. */

#include <Python.h>

static void require(PyStatus status) {
    if (PyStatus_Exception(status)) Py_ExitStatusException(status);
}

static void add_search_path(PyConfig *config, const wchar_t *folder) {
    wchar_t path[PATH_MAX + 32];
    swprintf(path, sizeof path / sizeof *path, L"%ls/%ls", config->home, folder);
    require(PyWideStringList_Append(&config->module_search_paths, path));
}

int main(int argc, char **argv) {
    char executable[PATH_MAX], home[PATH_MAX];
    if (!realpath("/proc/self/exe", executable)) {
        perror("active-graph: /proc/self/exe");
        return 5;
    }
    strcpy(home, executable);
    home[strlen(home) - strlen("/bin/python")] = '\0';

    PyPreConfig early;
    PyPreConfig_InitPythonConfig(&early);
    early.isolated = 1;
    early.coerce_c_locale = 0; /* it would put LC_CTYPE into the environment; the C locale still means UTF-8 */
    require(Py_PreInitializeFromBytesArgs(&early, argc, argv));

    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.isolated = 1;
    config.site_import = 0;
    config.module_search_paths_set = 1;
    require(PyConfig_SetBytesArgv(&config, argc, argv));
    require(PyConfig_SetBytesString(&config, &config.home, home));
    require(PyConfig_SetBytesString(&config, &config.executable, executable));
    add_search_path(&config, L"stdlib");
    add_search_path(&config, L"stdlib/lib-dynload");
    add_search_path(&config, L"packages");
    require(Py_InitializeFromConfig(&config));
    PyConfig_Clear(&config);

    /* PYTHONEXECUTABLE counts even in isolated mode. And scripts expect exit(), which comes from `site`. */
    PyObject *path = PyUnicode_DecodeFSDefault(executable), *site = PyImport_ImportModule("site");
    if (!path || !site || PySys_SetObject("executable", path) || !PyObject_CallMethod(site, "setquit", NULL)) {
        PyErr_Print();
        return 1;
    }
    return Py_RunMain();
}
