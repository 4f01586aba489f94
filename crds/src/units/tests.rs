use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

#[test]
fn cpu_is_read_as_it_is_written() {
    for (given, millicores) in [
        (json!(0.5), 500),
        (json!("0.5"), 500),
        (json!(".5"), 500),
        (json!("500m"), 500),
        (json!(2), 2000),
        (json!(2.0), 2000),
        (json!("+2"), 2000),
        (json!(0.07), 70),
        (json!("1e-1"), 100),
        (json!("0.0001"), 1),
    ] {
        assert_eq!(Amount(given.clone()).parse(), Ok(Millicores(millicores)), "{given}");
    }
    for given in [json!(true), json!(-1), json!("half"), json!("1 "), json!(""), json!([1])] {
        assert_eq!(Amount(given).parse::<Millicores>(), Err(UnitError::NotCpu));
    }
}

#[test]
fn sizes_are_read_as_they_are_written() {
    for (given, bytes) in [
        (json!("1G"), 1_000_000_000),
        (json!("1Gi"), 1 << 30),
        (json!("1.5Gi"), 3 << 29),
        (json!("64k"), 64_000),
        (json!("1E"), 1_000_000_000_000_000_000),
        (json!("1E3"), 1000),
        (json!(1e9), 1_000_000_000),
        (json!(268_435_456), 256 << 20),
        (json!(0), 0),
    ] {
        assert_eq!(Amount(given.clone()).parse(), Ok(Bytes(bytes)), "{given}");
    }
    for text in ["512MB", "512mi", "1g", "1K", "1 Gi", "Gi", "1.2.3", ".", "-1Gi", "spam"] {
        assert_eq!(text.parse::<Bytes>(), Err(UnitError::NotBytes), "{text}");
    }
    for text in ["16Ei", "1e99"] {
        assert_eq!(text.parse::<Bytes>(), Err(UnitError::TooLarge), "{text}");
    }
}

#[test]
fn millibytes_are_refused_with_a_hint() {
    assert!("512m".parse::<Bytes>().unwrap_err().to_string().contains("write 512Mi"));
}

#[test]
fn durations_are_read_as_they_are_written() {
    for (given, millis) in [
        (json!(30), 30_000),
        (json!(30.0), 30_000),
        (json!("30"), 30_000),
        (json!("500ms"), 500),
        (json!("1.5s"), 1500),
        (json!("1h30m"), 5_400_000),
        (json!("1m1ms"), 60_001),
        (json!(0), 0),
    ] {
        assert_eq!(Amount(given.clone()).parse(), Ok(Duration::from_millis(millis)), "{given}");
    }
    for given in [json!(-5), json!(1.5), json!("1d"), json!("1m30"), json!("s"), json!("30 s")] {
        assert_eq!(Amount(given).parse::<Duration>(), Err(UnitError::NotDuration));
    }
}

#[test]
fn canonical_text_is_short() {
    assert_eq!(json!([Millicores(500), Millicores(2000)]), json!(["500m", "2"]));
    assert_eq!(
        json!([Bytes(0), Bytes(1001), Bytes::mebi(256), Bytes(1_000_000_000)]),
        json!(["0", "1001", "256Mi", "1G"])
    );
    assert_eq!(
        json!([0, 14, 1200, 60_000, 5_400_000].map(Duration::from_millis)),
        json!(["0s", "14ms", "1.2s", "1m", "1h30m"])
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn canonical_text_reads_back(digits: u64, shift in 0..64u32, zeros in 0..5u32) {
        let value = (digits >> shift).saturating_mul(1000u64.pow(zeros));
        prop_assert_eq!(Bytes(value).to_string().parse(), Ok(Bytes(value)));
        prop_assert_eq!(Millicores(value).to_string().parse(), Ok(Millicores(value)));
        let duration = Duration::from_millis(value);
        prop_assert_eq!(duration.to_string().parse(), Ok(duration));
    }

    #[test]
    fn a_size_is_a_thousandth_of_the_same_text_as_cpu(
        text in "[0-9]{0,25}[.]?[0-9]{0,25}([KMGTPE]i?|k|e-?[0-9]{1,6}|é)?"
    ) {
        if let Ok(Millicores(millicores)) = text.parse() {
            prop_assert_eq!(text.parse(), Ok(Bytes(millicores.div_ceil(1000))));
        }
    }
}
