import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxvb import InputError, read_geometry
from jaxvb.model.geometry import check_geometry, place_channels

POSITIONS = [[0.5, -1.25, 10.0], [2.0, 0.0, 12.5]]


def read(tmp_path, text):
    path = tmp_path / "array.csv"
    path.write_bytes(text.encode())
    return read_geometry(path)


@pytest.mark.parametrize(
    "text",
    [
        "channel,x,y,z\n0,0.5,-1.25,10\n1,2,0,12.5\n",
        "channel,x,y,z\n2,2,0,12.5\n1,0.5,-1.25,10",
        "\ufeffChannel;X (m);Y (m);Depth (m)\r\n1;0,5;-1,25;10\r\n;;;\r\n2;2;0;12,5\r\n",
        "Mooring 7, channel map\n\nCh\tNorth\tEast\tUp\n1\t−1.25\t0.5\t-10\n2\t0\t2\t-12.5\n",
        "channel  x_cm  y_cm  z_up_m\n 1  50  -125  -10\n 2  200  0  -12.5\n",
        "hydrophone,x,y,z,array_channel,audio_file_channel\n7,2,0,12.5,1,0\n3,0.5,-1.25,10,0,0\n",
    ],
    ids=["clean", "any-order", "spreadsheet", "title-tabs-up", "aligned-units", "several-numberings"],
)
def test_tables_as_users_save_them(tmp_path, text):
    np.testing.assert_allclose(read(tmp_path, text), POSITIONS)


@pytest.mark.parametrize("number", ["1,200.5", "1.200,5", "1\xa0200,5", "１２００．５"])
def test_grouped_digits_and_a_total_row(tmp_path, number):
    assert read(tmp_path, f"name;channel;z\na;1;{number}\nb;2;7\nTotal;3;1207\n")[:, 2].tolist() == [1200.5, 7]


def test_a_vertical_line_needs_only_depths(tmp_path):
    assert read(tmp_path, "channel,depth,name\n1,20,top\n2,22,low\n").tolist() == [[0, 0, 20], [0, 0, 22]]


def test_map_coordinates_keep_their_centimetres_in_single_precision(tmp_path):
    positions = read(tmp_path, "channel,easting,northing,z\n1,500000.01,5400000.02,5\n2,500000.51,5400000.12,5\n")
    np.testing.assert_allclose(np.diff(positions.astype(np.float32), axis=0), [[0.5, 0.1, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,z\n0,0,1\n", "channel column"),
        ("channel,x,y,z\n", "no receivers"),
        ("channel,x,y,z\n1,0,0,1\n1,0,0,2\n", "repeats.*channel 1"),
        ("channel,x,y,z\n1,0,0,1\n3,0,0,2\n", "channel 3 where channel 2"),
        ("channel,x,y,z\n1,0,0,1\n2,,0,2\n", "line 3: 'x' is ''"),
        ("channel,x,y,z\n1,0,5,0,1\n", "5 values under 4"),
        ("channel,x,y,elev\n1,0,0,1\n2,1,0,2\n", "unknown column 'elev'"),
        ("channel,x,y,z (fathoms)\n1,0,0,1\n2,1,0,2\n", "fathoms"),
        ("channel,x,y,z,depth\n1,0,0,1,9\n", "one axis twice"),
        ("channel,track,z\n1,1,1\n2,0,2\n3,0,3\n", "'file' column"),
        ('channel,z\n1,0.5\n2,"1,200"\n', "line 3: '1,200' could be"),
        ("channel,x,y,z\n1,0,0,0\n2,0,0,0\n", "same point"),
    ],
)
def test_unclear_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@given(st.permutations(range(6)), st.sampled_from([0, 1]))
def test_row_order_does_not_matter(tmp_path_factory, order, first):
    text = "channel,x,y,z\n" + "".join(f"{row + first},{row},{-row},{2 * row}\n" for row in order)
    np.testing.assert_array_equal(read(tmp_path_factory.mktemp("order"), text), np.outer(range(6), [1, -1, 2]))


@pytest.mark.parametrize(
    ("text", "depths_m"),
    [
        ("array_channel,audio_file_channel,z\n0,2,10\n1,0,11\n2,1,12\n", [11, 12, 10]),
        ("track,z\n2,10\n1,11\n", [11, 10]),
        ("channel,track,file,z\n1,1,h10,10\n2,0,h10,11\n3,0,h9,12\n4,1,h9,13\n", [12, 13, 11, 10]),
        ("channel,track,z\n1,0,10\n2,1,11\n3,0,12\n4,1,13\n", [10, 11, 12, 13]),
    ],
)
def test_tracks_and_files_set_the_order(tmp_path, text, depths_m):
    assert read(tmp_path, text)[:, 2].tolist() == depths_m


@pytest.mark.parametrize("listed", [(2, 4, 5), (1, 3, 4), (1, 2, 3), (0, 1, 2), (2, 4, 5, 7), (1, 3, 4, 0)])
def test_a_table_of_the_chosen_channels(tmp_path, listed):
    (tmp_path / "a.csv").write_text(
        "channel,z\n" + "".join(f"{channel},{10 + row}\n" for row, channel in enumerate(listed))
    )
    positions_m, lists_chosen_only = place_channels(tmp_path / "a.csv", (2, 4, 5))
    assert positions_m[[1, 3, 4], 2].tolist() == [10, 11, 12] and lists_chosen_only


def test_chosen_channels_that_a_table_does_not_place(tmp_path):
    (tmp_path / "a.csv").write_text("channel,z\n2,10\n5,11\n")
    with pytest.raises(InputError, match="no row for channel 3"):
        place_channels(tmp_path / "a.csv", (2, 3))
    with pytest.raises(InputError, match="rising order"):
        place_channels(POSITIONS, (4, 2))


def test_geometry_that_does_not_match_the_data():
    with pytest.raises(InputError, match="2 receivers, but a.wav has 6 channels"):
        check_geometry(np.array(POSITIONS), 6, "a.wav")


def test_real_table(data_folder):
    positions = read_geometry(data_folder / "xav-array" / "hydrophones_config_07-HI.csv")
    assert positions.shape == (6, 3)
    assert positions[3].tolist() == [0.028, 0, -0.002]
