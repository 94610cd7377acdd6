//! Text forms read back as the value that they came from.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rowferry_value::decimal::{self, Digits};
use rowferry_value::{Cell, Type, text};

fn ty(name: &str) -> Type {
    name.parse().expect("a portable type")
}

fn respell(name: &str, given: &str) -> Option<String> {
    let mut scratch = Vec::new();
    let cell = text::parse(ty(name), given, &mut scratch).filter(|&cell| text::misfit(ty(name), cell).is_none())?;
    text::to_string(ty(name), cell)
}

fn reads_back(ty: Type, cell: Cell<'_>) -> bool {
    text::to_string(ty, cell).is_some_and(|written| text::parse(ty, &written, &mut Vec::new()) == Some(cell))
}

#[test]
fn spellings_become_the_one_form() {
    for (name, given, wanted) in [
        ("bool", "1", "true"),
        ("int8", "-128.00", "-128"),
        ("uint64", "18446744073709551615", "18446744073709551615"),
        ("decimal(5,2)", "+4.5", "4.50"),
        ("decimal(5,2)", "-.010", "-0.01"),
        ("decimal(65,3)", "007.5", "7.500"),
        ("numeric", "-0.00", "0.00"),
        ("float32", "0.1", "0.1"),
        ("float64", "1E70", "1e70"),
        ("float64", "-Infinity", "-Infinity"),
        ("duration", "-0:00:00.250", "-00:00:00.25"),
        ("time", "24:00", "24:00:00"),
        ("date", "0044-03-15 BC", "0044-03-15 BC"),
        ("date", "5874896-02-29", "5874896-02-29"),
        ("date", "2020-01-02 00:00:00", "2020-01-02"),
        ("datetime", "2031-02-31T01:02:03", "2031-02-31 01:02:03"),
        ("datetime", "0000-00-00", "0000-00-00 00:00:00"),
        ("instant", "2030-01-01 02:00:00+05:30", "2029-12-31 20:30:00+00:00"),
        ("instant", "-infinity", "-infinity"),
        ("uuid", "FFFFFFFF000040008000000000000001", "ffffffff-0000-4000-8000-000000000001"),
    ] {
        assert_eq!(respell(name, given).as_deref(), Some(wanted), "{name} {given}");
    }
}

#[test]
fn what_would_change_is_refused() {
    for (name, given) in [
        ("bool", "2"),
        ("int8", "128"),
        ("int32", "1.5"),
        ("int32", ""),
        ("int32", "."),
        ("uint64", "-1"),
        ("decimal(5,2)", "1.005"),
        ("decimal(5,2)", "1000"),
        ("decimal(38,0)", "170141183460469231731687303715884105727"),
        ("decimal(40,1)", "0.05"),
        ("float32", "1e39"),
        ("char(4)", "ab "),
        ("text(2)", "abc"),
        ("time", "25:00:00"),
        ("time(0)", "01:00:00.5"),
        ("date", "2020-01-02 00:00:01"),
        ("date", "2020-13-01"),
        ("date", "020-01-02"),
        ("date", "2020-1-02"),
        ("date", "2020-01-0:"),
        ("date", "2020-01-021"),
        ("date", "2020-01-02 "),
        ("date", "+2020-01-02"),
        ("date", "10000000-01-02"),
        ("date", "12021-02-29"),
        ("datetime", "2020-01-02 00:00:00+01"),
        ("datetime", "2020-01-02 00:00:00.0000001"),
        ("binary(2)", "\\x00"),
    ] {
        assert_eq!(respell(name, given), None, "{name} {given}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn a_decimal_is_read_whole_or_not_at_all(spelled in "[-+]?[0-9]{0,24}[.x]{0,2}[0-9]{0,20}0{0,3}", scale in 0..24u16) {
        let scaled = Digits::parse(&spelled).filter(|digits| digits.fraction.len() <= scale.into()).and_then(|digits| {
            let size: i128 = format!("0{}{:0<2$}", digits.whole, digits.fraction, scale.into()).parse().ok()?;
            Some(if digits.negative { -size } else { size })
        });
        prop_assert_eq!(decimal::parse(spelled.as_bytes(), scale), scaled);
    }

    #[test]
    fn decimals_read_back(value in -(10i128.pow(38) - 1)..10i128.pow(38), shift in 0..127u32, scale in 0..=38u16) {
        let ty = Type::Decimal { precision: 38, scale };
        prop_assert!(reads_back(ty, Cell::Decimal(value >> shift)));
    }

    #[test]
    fn floats_read_back(wide in any::<f64>(), narrow in any::<f32>()) {
        prop_assert!(reads_back(Type::Float64, Cell::Float(wide)));
        prop_assert!(reads_back(Type::Float32, Cell::Float(narrow.into())));
    }

    #[test]
    fn times_read_back(micros in -210_000_000_000_000_000i64..9_000_000_000_000_000_000, shift in 0..40u32) {
        prop_assert!(reads_back(ty("instant"), Cell::Int(micros >> shift)));
        prop_assert!(reads_back(ty("datetime"), Cell::Int(micros >> shift)));
        prop_assert!(reads_back(ty("duration"), Cell::Int(micros >> (shift + 2))));
        prop_assert!(reads_back(Type::Date, Cell::Int(micros >> (shift / 2 + 37))));
    }

    #[test]
    fn digits_order_as_numbers_do(left in -99_999i128..99_999, right in -99_999i128..99_999) {
        let [a, b] = [left, right].map(|value| text::to_string(ty("decimal(9,3)"), Cell::Decimal(value)).expect("text"));
        prop_assert_eq!(Digits::parse(&a).zip(Digits::parse(&b)).map(|(a, b)| a.compare(b)), Some(left.cmp(&right)));
    }

    #[test]
    fn what_parses_has_a_stable_form(
        name in prop::sample::select(vec!["int64", "numeric", "decimal(9,2)", "duration", "date", "instant", "uuid"]),
        given in "([-+]?[0-9]{0,5}[-:. TZé+]){0,7}[0-9]{0,3}( BC)?",
    ) {
        if let Some(once) = respell(name, &given) {
            prop_assert_eq!(respell(name, &once), Some(once));
        }
    }
}
