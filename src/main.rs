fn main() -> std::process::ExitCode {
    cclcheck::main()
}
