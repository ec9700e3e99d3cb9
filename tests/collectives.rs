fn main() -> std::process::ExitCode {
    cclcheck::test_main()
}
